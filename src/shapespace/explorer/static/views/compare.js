// Compare view: the report's sections on groups, dynamics and turns, and all downloads.
import { downloadFile, getJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import {
  createElement,
  createEmptyState,
  createErrorState,
  createField,
  createHint,
  createSection,
  createSelect,
  setChildren,
  showSpinner,
} from "../lib/dom.js";

const EMPTY_TOPIC_MESSAGES = {
  Findings: ["There is nothing to test", "Findings need conditions or tracked cells."],
  Groups: [
    "There are no groups to compare",
    "Give the inputs conditions, under Start or in a sample sheet.",
  ],
  Dynamics: [
    "There is no change to measure",
    "Dynamics need cells that are tracked through a movie.",
  ],
  Turns: ["There are no turns to predict", "Label the states along some tracks, under Label."],
};
let selectedTopic = "Groups"; // persists when the view is remounted

/** Render the Compare view into `element`. */
export async function mountView(element) {
  const metadata = await getJson("compare/metadata");
  const [topicButtons, page] = [
    createElement(".topics", { role: "group" }),
    createElement(".page"),
  ];

  async function selectTopic(topic) {
    selectedTopic = topic;
    for (const button of topicButtons.children) button.ariaPressed = button.value === topic;
    const article = createElement("article.report");
    setChildren(page, article);
    for (const name of metadata.topics[topic]) {
      const container = article.appendChild(createElement("section"));
      try {
        const section = await showSpinner(container, getJson("compare/section", { name }));
        if (section) renderSection(container, section, name, metadata.figure_formats);
        else container.remove();
      } catch (error) {
        setChildren(container, createErrorState(error));
      }
      if (!article.isConnected) return;
    }
    if (!article.children.length)
      setChildren(page, createEmptyState(...EMPTY_TOPIC_MESSAGES[topic]));
  }

  for (const topic of Object.keys(metadata.topics)) {
    topicButtons.append(
      createElement("button", { value: topic, onclick: () => selectTopic(topic) }, topic),
    );
  }
  element.append(
    createElement(
      "aside.sidebar",
      {},
      topicButtons,
      createComparisonForm(metadata),
      createExportForm(metadata.exports),
    ),
    page,
  );
  await selectTopic(selectedTopic);
}

/** Create the form for the study's `group`, `control`, `unit`, `by` and `trend` settings. */
function createComparisonForm({ groups, units }) {
  const { group, control, unit, by, trend } = app.study.settings;
  const columns = Object.keys(groups);
  if (!columns.length) return null;
  const initialGroup = columns.includes(group) ? group : columns[0];
  const settings = { group: initialGroup, control, unit, by, trend };
  const submitButton = createElement(
    "button.primary",
    { onclick: () => app.runJob("update", settings) },
    "Compare again",
  );
  const updateSettings = (changes) => {
    Object.assign(settings, changes);
    submitButton.disabled = Object.keys(settings).every(
      (name) => settings[name] === app.study.settings[name],
    );
  };
  const controlField = createElement("div");
  const renderControlField = () => {
    const options = [["", "Automatic"], ...groups[settings.group]];
    const select = createSelect(options, settings.control ?? "", (name) =>
      updateSettings({ control: name || null }),
    );
    setChildren(controlField, createField("Control", select));
  };
  const groupSelect = createSelect(columns, settings.group, (column) => {
    updateSettings({ group: column, control: null });
    renderControlField();
  });
  const unitSelect = createSelect(units, unit, (name) => updateSettings({ unit: name }));
  const createColumnSelect = (setting, ...options) =>
    createSelect([...options, ...columns], settings[setting] ?? "", (name) =>
      updateSettings({ [setting]: name || null }),
    );
  renderControlField();
  updateSettings({});
  return createSection(
    "Comparison",
    createField("Groups from", groupSelect),
    controlField,
    createField("Within each", createColumnSelect("by", ["", "Automatic"], ["none", "Pool all"])),
    createField("Trend along", createColumnSelect("trend", ["", "None"])),
    createField("Independent unit", unitSelect),
    createHint(
      "Cells of one dish are not independent. ",
      "A smaller unit than the replicate makes p-values too small.",
    ),
    submitButton,
  );
}

function createExportForm(suffixesByTable) {
  const query = {};
  const formatField = createElement(".field");
  const selectTable = (table) => {
    Object.assign(query, { table, suffix: suffixesByTable[table][0] });
    const select = createSelect(
      suffixesByTable[table],
      query.suffix,
      (suffix) => (query.suffix = suffix),
    );
    setChildren(formatField, createField("Format", select));
  };
  selectTable("shapes");
  const tableSelect = createSelect(Object.keys(suffixesByTable), query.table, selectTable);
  return createSection(
    "Download",
    createElement(".row", {}, createField("Table", tableSelect), formatField),
    createDownloadButton("button", "Download", "compare/export", query),
    createDownloadButton("button", "Download the full report", "compare/report"),
  );
}

function createDownloadButton(selector, text, route, query) {
  const button = createElement(
    selector,
    { onclick: () => showSpinner(button, downloadFile(route, query)) },
    text,
  );
  return button;
}

function renderSection(container, { title, blocks }, name, figureFormats) {
  const renderBlock = (block, index) => {
    const buttons = (block.kind === "figure" ? figureFormats : ["csv"]).map((file_format) =>
      createDownloadButton("button.flat", file_format.toUpperCase(), "compare/block", {
        name,
        index,
        file_format,
      }),
    );
    const downloads = createElement(
      ".downloads",
      {},
      createElement("span.hint", {}, "Download"),
      buttons,
    );
    return BLOCK_RENDERERS[block.kind](block, downloads);
  };
  setChildren(container, createElement("h1", {}, title), blocks.map(renderBlock));
}

/** Render the first `visibleCount` of `items`, and the others in a collapsed <details>. */
function createCollapsibleList(items, visibleCount, renderItems) {
  const collapsedItems = items.slice(visibleCount);
  const summary = createElement("summary", {}, `${collapsedItems.length} more`);
  return [
    renderItems(items.slice(0, visibleCount)),
    collapsedItems.length > 0 && createElement("details", {}, summary, renderItems(collapsedItems)),
  ];
}

function createTable(header, rows, textColumnCount) {
  const createRow = (tag, values) => {
    const cells = values.map((value, i) =>
      createElement(i < textColumnCount ? tag : `${tag}.number`, {}, value),
    );
    return createElement("tr", {}, cells);
  };
  const bodyRows = rows.map((values) => createRow("td", values));
  return createElement(
    "table",
    {},
    createElement("thead", {}, createRow("th", header)),
    createElement("tbody", {}, bodyRows),
  );
}

function createFigure(src, alt, ...caption) {
  return createElement(
    "figure",
    {},
    createElement("img", { src, alt }),
    createElement("figcaption", {}, caption),
  );
}

function createThumbnails(images) {
  const figures = images.map(([url, caption]) => createFigure(url, caption, caption));
  return createElement(".thumbnails", {}, figures);
}

const BLOCK_RENDERERS = {
  paragraph: ({ text }) => createElement("p", {}, text),
  notice: ({ text }) => createElement("p.notice", { role: "note" }, text),
  metrics({ values }) {
    const metrics = values.map(([value, label]) =>
      createElement("p", {}, createElement("strong", {}, value), label),
    );
    return createElement(".metrics", {}, metrics);
  },
  figure: ({ url, description, caption }, downloads) =>
    createFigure(url, description, createElement("p.hint.grow", {}, caption), downloads),
  table: ({ title, header, rows, text_column_count, visible_count }, downloads) =>
    createElement(
      "div",
      {},
      createElement(".row", {}, createElement("h2.grow", {}, title), downloads),
      createCollapsibleList(rows, visible_count, (subset) =>
        createTable(header, subset, text_column_count),
      ),
    ),
  gallery: ({ images, visible_count }) =>
    createCollapsibleList(images, visible_count, createThumbnails),
};
