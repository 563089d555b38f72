// Application state and events shared by all views.
import { ApiError, displayedVersion, getJson, postJson } from "./api.js";
import { coalesceCalls, showToast } from "./dom.js";

const JOB_POLL_INTERVAL_MS = 150;
const events = new EventTarget();
const emitEvent = (name) => events.dispatchEvent(new Event(name));

/** The application singleton. */
export const app = {
  /** The server's `StudyStatus`, or null if no study is open. */
  study: null,
  /** The server's `JobStatus` of the most recent job, or null. */
  job: null,
  /** True while `runJob` is pending in this tab; its caller then reports the outcome. */
  isAwaitingJob: false,
  /** The cell selected in all views. Any field may be null. */
  selection: { shape_id: null, movie: null, track: null, frame: null },
  /** Aborted when the view is unmounted. Pass it to listeners on `window`. */
  signal: undefined,

  /**
   * Call `listener` on each event until the view is unmounted.
   * @param {"state" | "edits" | "results"} name "state": the server was polled. "edits": the edit
   *   log changed, in this tab or elsewhere. "results": the results changed; the view is remounted.
   * @param {() => void} listener
   */
  addListener(name, listener) {
    events.addEventListener(name, listener, { signal: app.signal });
  },

  updateSelection(changes) {
    Object.assign(app.selection, changes);
  },

  openView(viewName) {
    location.hash = viewName;
  },

  refreshState: coalesceCalls(async () => {
    const previous = { ...displayedVersion };
    Object.assign(app, await getJson("state"));
    const { results_id: resultsId = "", revision = "" } = app.study ?? {};
    Object.assign(displayedVersion, { resultsId, revision });
    emitEvent("state");
    if (resultsId !== previous.resultsId) emitEvent("results");
    else if (revision !== previous.revision) emitEvent("edits");
  }),

  /** POST an edit. When the promise resolves, the edit is on disk and "edits" has been emitted. */
  async submitEdit(route, body) {
    try {
      return await postJson(route, body);
    } finally {
      await app.refreshState();
    }
  },

  /**
   * Start a background job, as in `runJob("update", settings)`, and wait until it ends.
   * @returns {Promise<boolean>} True if the job completed, false if it was cancelled.
   * @throws {ApiError} If the job failed.
   */
  async runJob(route, body) {
    const { id } = await app.submitEdit(route, body);
    app.isAwaitingJob = true;
    try {
      while (app.job?.id === id && app.job.status === "running") {
        await new Promise((resolve) => setTimeout(resolve, JOB_POLL_INTERVAL_MS));
        await app.refreshState();
      }
    } finally {
      app.isAwaitingJob = false;
    }
    if (app.job.status === "failed") throw new ApiError(app.job.message, 400);
    if (app.job.status === "cancelled") showToast("Cancelled.");
    return app.job.status === "done";
  },

  cancelJob() {
    return postJson("cancel");
  },
};
