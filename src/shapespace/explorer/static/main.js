// Application shell: navigation tabs, status banners and hash-based routing.
import { ApiError } from "./lib/api.js";
import { app } from "./lib/app.js";
import { createElement, createErrorState, setChildren, showSpinner, showToast } from "./lib/dom.js";
import { formatCount } from "./lib/graphics.js";

const POLL_INTERVAL_MS = 1500;
const tabs = [...document.querySelectorAll("nav a")];
const [staleBanner, jobBanner, offlineBanner, studyLabel] = [
  "stale",
  "job",
  "offline",
  "study-name",
].map((id) => document.getElementById(id));
let viewController = new AbortController();

/** Mount the view named by the URL hash. `views/NAME.js` exports `mountView(element)`. */
async function showView() {
  const requestedHash = tabs.find((tab) => tab.hash === location.hash)?.hash ?? "#map";
  const hash = app.study ? requestedHash : "#start";
  history.replaceState(null, "", `/${hash}`);
  for (const tab of tabs) {
    tab.setAttribute("aria-current", tab.hash === hash ? "page" : "false");
    tab.setAttribute("aria-disabled", !app.study && tab.hash !== "#start");
  }
  viewController.abort();
  viewController = new AbortController();
  const { signal } = viewController;
  app.signal = signal;
  const viewName = hash.slice(1);
  const element = createElement(`.view.${viewName}-view`);
  setChildren(document.querySelector("main"), element);
  const loadView = async () => {
    const view = await import(`./views/${viewName}.js`);
    if (!signal.aborted) await view.mountView(element);
  };
  try {
    await showSpinner(element, loadView());
  } catch (error) {
    setChildren(element, createErrorState(error));
  }
}

function renderStatus() {
  const { study, job } = app;
  const isRunning = job?.status === "running";
  offlineBanner.hidden = true;
  staleBanner.hidden = !study?.is_stale || isRunning;
  const hasJustFailed = job?.status === "failed" && !jobBanner.hidden;
  if (hasJustFailed && !app.isAwaitingJob) showToast(job.message, "error");
  jobBanner.hidden = !isRunning;
  if (isRunning) {
    const { title, step, completed_count, total_count } = job;
    jobBanner.querySelector("span").textContent = `${title}: ${step.toLowerCase()}`;
    const progressBar = jobBanner.querySelector("progress");
    if (completed_count && completed_count < total_count)
      progressBar.value = completed_count / total_count;
    else progressBar.removeAttribute("value");
  }
  if (!study) return;
  const noun = study.is_simulated ? "simulated shapes" : "shapes";
  studyLabel.textContent = `${study.name} · ${formatCount(study.shape_count)} ${noun}`;
  document.title = `${study.name} · shapespace`;
}

async function pollState() {
  try {
    await app.refreshState();
  } catch (error) {
    setChildren(offlineBanner, error.message).hidden = false;
  }
  setTimeout(pollState, POLL_INTERVAL_MS);
}

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof ApiError)) return;
  event.preventDefault();
  showToast(event.reason.message, "error");
});
staleBanner.querySelector("button").addEventListener("click", async () => {
  if (await app.runJob("update")) showToast("The results are up to date.");
});
jobBanner.querySelector("button").addEventListener("click", () => app.cancelJob());

await pollState();
app.addListener("state", renderStatus);
app.addListener("results", showView);
addEventListener("hashchange", showView);
if (offlineBanner.hidden) renderStatus();
showView();
