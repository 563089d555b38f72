// DOM construction. Strings are inserted as text nodes, so user input is never parsed as HTML.

const TOAST_DURATIONS_MS = { info: 3000, warning: 12000, error: 12000 };
const pendingCounts = new WeakMap();

/**
 * Create an element, as in `createElement("button.primary", { onclick }, "Save")`.
 * @param {string} selector Tag name (default "div") followed by ".class" names.
 * @param {object} properties Properties, `on*` listeners, `style`, `role` and hyphenated attributes.
 * @param {...*} children See `setChildren`.
 * @returns {HTMLElement}
 */
export function createElement(selector, properties = {}, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classNames);
  setChildren(element, ...children);
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (name.includes("-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  return element;
}

/** Replace the children of `element`, and return it. Null, undefined and false are skipped. */
export function setChildren(element, ...children) {
  const isRendered = (child) => child !== null && child !== undefined && child !== false;
  element.replaceChildren(...children.flat(Infinity).filter(isRendered));
  return element;
}

/** Wrap the form `control` in a label with the text `label`. */
export function createField(label, control) {
  control.setAttribute("aria-label", label);
  return createElement("label.field", {}, createElement("span", {}, label), control);
}

/** Create a button that shows `symbol`, with `label` as its tooltip and accessible name. */
export function createIconButton(symbol, label, onclick, selector = "button") {
  return createElement(selector, { title: label, "aria-label": label, onclick }, symbol);
}

/** Create a paragraph of secondary text. */
export function createHint(...children) {
  return createElement("p.hint", {}, children);
}

/** Create a vertical stack of `children` under the heading `title`. */
export function createSection(title, ...children) {
  return createElement(".stack", {}, createElement("h3", {}, title), children);
}

/**
 * Create a drop-down list.
 * @param {Array} options Each is a value or a [value, label] pair.
 * @param {*} selectedValue
 * @param {(value: string) => void} [onChange]
 */
export function createSelect(options, selectedValue, onChange) {
  const optionElements = options.map((option) => {
    const [value, label] = Array.isArray(option) ? option : [option, option];
    return createElement(
      "option",
      { value, selected: String(value) === String(selectedValue) },
      String(label),
    );
  });
  return createElement(
    "select",
    { onchange: (event) => onChange?.(event.target.value) },
    optionElements,
  );
}

/** Create the placeholder of a view that has no data. */
export function createEmptyState(title, hint) {
  return createElement(".empty", {}, createElement("h2", {}, title), createElement("p", {}, hint));
}

/** Create an alert for `error`. Anything but an ApiError is a bug, and is also logged. */
export function createErrorState(error) {
  if (!("status" in error)) reportError(error);
  const title = createElement("h2", {}, "This cannot be shown");
  return createElement(
    ".empty.error",
    { role: "alert" },
    title,
    createElement("p", {}, error.message),
  );
}

/**
 * Show a temporary notification, replacing any with the same `message`.
 * @param {string} message
 * @param {"info" | "warning" | "error"} severity
 */
export function showToast(message, severity = "info") {
  const toast = createElement(`.toast.${severity}`, { onclick: () => toast.remove() }, message);
  const container = document.getElementById("toasts");
  [...container.children].find((other) => other.textContent === message)?.remove();
  container.append(toast);
  setTimeout(() => toast.remove(), TOAST_DURATIONS_MS[severity]);
}

/** Show a spinner on `element` until `promise` settles, and return its result. */
export async function showSpinner(element, promise) {
  const addPending = (increment) => {
    pendingCounts.set(element, (pendingCounts.get(element) ?? 0) + increment);
    element.setAttribute("aria-busy", pendingCounts.get(element) > 0);
  };
  addPending(1);
  try {
    return await promise;
  } finally {
    addPending(-1);
  }
}

/**
 * Wrap the async function `task` so that calls never overlap. Of the calls made while one is
 * running, only the last is executed. Each call resolves when the queue is empty.
 */
export function coalesceCalls(task) {
  let queuedArguments = null;
  let activePromise = null;
  const drainQueue = async () => {
    try {
      while (queuedArguments) {
        const taskArguments = queuedArguments;
        queuedArguments = null;
        await task(...taskArguments);
      }
    } finally {
      activePromise = null;
    }
  };
  return (...taskArguments) => {
    queuedArguments = taskArguments;
    return (activePromise ??= drainQueue());
  };
}
