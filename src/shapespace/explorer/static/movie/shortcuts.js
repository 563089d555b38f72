// Keyboard shortcuts of the movie views.
import { app } from "../lib/app.js";

const TEXT_INPUT_SELECTOR = "input:not([type=range], [type=checkbox]), textarea";

/**
 * Bind keyboard shortcuts until the view is unmounted.
 * @param {Object<string, () => void>} actions By key, such as "x", "Shift+x", "Ctrl+z" or
 *   "ArrowLeft". "Ctrl" also matches ⌘.
 */
export function bindShortcuts(actions) {
  const handleKey = (event) => {
    const { key, target } = event;
    if (event.altKey || target.matches(TEXT_INPUT_SELECTOR)) return;
    if ([" ", "Enter"].includes(key) && target.matches("button, summary, [type=checkbox]")) return;
    if (target.matches("[type=range]:not(.frame-slider)") && /^(Arrow|Page|Home|End)/.test(key))
      return;
    // Some keyboard layouts require Shift for digits and punctuation.
    const hasShift = event.shiftKey && /^[a-z]/i.test(key);
    const prefix = `${event.ctrlKey || event.metaKey ? "Ctrl+" : ""}${hasShift ? "Shift+" : ""}`;
    const action = actions[prefix + (key.length === 1 ? key.toLowerCase() : key)];
    if (!action) return;
    event.preventDefault();
    action();
  };
  addEventListener("keydown", handleKey, { signal: app.signal });
}

/** Stop clicked controls in `element` from keeping the focus and capturing Space and arrow keys. */
export function preventFocusCapture(element) {
  element.addEventListener("click", ({ target, detail }) => {
    if (detail && target.matches("[type=range], [type=checkbox]")) target.blur();
  });
  element.addEventListener("mousedown", (event) => {
    if (!event.target.closest("button, summary")) return;
    event.preventDefault();
    document.activeElement.blur();
  });
}
