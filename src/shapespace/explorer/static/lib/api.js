// HTTP client for the explorer's API.
import { createElement } from "./dom.js";

const DOWNLOAD_URL_LIFETIME_MS = 60000;

/** An error response. `status` is 0 if the server is unreachable. Uncaught ones become toasts. */
export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** The study version that the page displays. The server rejects requests based on a stale one. */
export const displayedVersion = { resultsId: "", revision: "" };

function buildUrl(route, query = {}) {
  const entries = Object.entries(query).filter(
    ([, value]) => value !== undefined && value !== null,
  );
  return `api/${route}${entries.length ? `?${new URLSearchParams(entries)}` : ""}`;
}

/**
 * Send a GET request, or a POST request if `body` is set.
 * @param {string} route Path relative to `api/`.
 * @param {{query?: object, body?: object}} options Null and undefined query values are omitted.
 * @returns {Promise<Response>}
 * @throws {ApiError} If the server is unreachable or the status is not 2xx.
 */
export async function sendRequest(route, { query, body } = {}) {
  const headers = {
    "x-results-id": displayedVersion.resultsId,
    "x-revision": displayedVersion.revision,
  };
  const postOptions = body && { method: "POST", body: JSON.stringify(body) };
  if (postOptions) headers["content-type"] = "application/json";
  const response = await fetch(buildUrl(route, query), { headers, ...postOptions }).catch(() => {
    throw new ApiError("The explorer has stopped. Start it again with: shapespace explore", 0);
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  const message = isJson ? (await response.json()).message : await response.text();
  throw new ApiError(message ?? response.statusText, response.status);
}

/** GET `route` with the parameters in `query`, and return the parsed JSON response. */
export async function getJson(route, query) {
  return (await sendRequest(route, { query })).json();
}

/** POST `body` to `route` as JSON, and return the parsed JSON response. */
export async function postJson(route, body = {}) {
  return (await sendRequest(route, { body })).json();
}

/** GET `route` with the parameters in `query`, and return the response as a Float32Array. */
export async function getFloats(route, query) {
  return new Float32Array(await (await sendRequest(route, { query })).arrayBuffer());
}

/** GET `route`, and save the response under the file name in its Content-Disposition header. */
export async function downloadFile(route, query) {
  const response = await sendRequest(route, { query });
  const fileName = decodeURIComponent(response.headers.get("content-disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME_MS);
}
