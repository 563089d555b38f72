// Start view: select input files, fill in the sample sheet, preview the outlines and run.
import { postJson } from "../lib/api.js";
import { app } from "../lib/app.js";
import { createElement, createField, createIconButton, setChildren } from "../lib/dom.js";
import { FileBrowser } from "./start-files.js";
import { OutlinePreview } from "./start-preview.js";

const NUMBER_INPUT = { type: "number", min: 0, step: "any" };
// `isGroupColumn` values are stored in `row.columns`, and the others in the row itself.
const SHEET_COLUMNS = [
  { name: "condition", title: "Condition", isGroupColumn: true },
  { name: "replicate", title: "Replicate", isGroupColumn: true },
  { name: "pixel_size", title: "Pixel size (µm)", properties: NUMBER_INPUT },
  { name: "frame_interval", title: "Interval (min)", properties: NUMBER_INPUT },
  { name: "channel", title: "Channel" },
  { name: "image", title: "Raw images", properties: { placeholder: "optional" } },
];

// The form state, as the server's `RunRequest`. It persists when the view is remounted.
const runRequest = { rows: [], sheet: null, output_directory: null, settings: {} };

/** Render the Start view into `element`. */
export async function mountView(element) {
  const [tableContainer, page] = [createElement(".inputs"), createElement(".page.steps")];
  const errorMessage = createElement("p.error-message", { role: "alert", hidden: true });
  const preview = new OutlinePreview(runRequest.settings);

  async function addInputs(paths) {
    try {
      for (const path of paths) {
        const { rows, is_sheet } = await postJson("start/inputs", { path });
        if (is_sheet) runRequest.sheet = path;
        const isNew = ({ file }) => !runRequest.rows.some((row) => row.file === file);
        runRequest.rows.push(...rows.filter(isNew));
      }
    } finally {
      renderPage();
    }
  }

  function renderPage() {
    const { rows } = runRequest;
    if (!rows.length) {
      const introduction = createIntroduction(() => createStudy("start/demo"));
      return setChildren(page, introduction, errorMessage);
    }
    if (!rows.includes(preview.row)) preview.showRow(rows[0]);
    setChildren(tableContainer, createSheetTable(rows, preview, renderPage));
    if (!tableContainer.isConnected) setChildren(page, createSteps());
  }

  async function createStudy(route, body) {
    errorMessage.hidden = true;
    try {
      if (await app.runJob(route, body)) app.openView("map");
    } catch (error) {
      if (!errorMessage.isConnected) throw error;
      setChildren(errorMessage, error.message).hidden = false;
      errorMessage.scrollIntoView();
    }
  }

  function createSteps() {
    const oninput = (event) => (runRequest.output_directory = event.target.value);
    const outputInput = createElement("input", {
      value: runRequest.output_directory,
      required: true,
      oninput,
    });
    const onsubmit = (event) => {
      event.preventDefault();
      createStudy("start/run", runRequest);
    };
    const hint =
      "Blank calibration is read from the files. Replicates are independent repeats of the experiment.";
    return [
      createStepHeading(2, "Describe them", createElement("span.hint", {}, hint)),
      tableContainer,
      preview.layout.element,
      createStepHeading(3, "Check the outlines"),
      preview.element,
      createElement(
        "form.row.run",
        { onsubmit },
        createStepHeading(4, "Run"),
        createField("Folder for the study", outputInput),
        createElement("button.primary", {}, "Make the study"),
      ),
      errorMessage,
    ];
  }

  const fileBrowser = new FileBrowser(addInputs);
  element.append(
    createElement(
      "aside.sidebar.wide",
      {},
      createStepHeading(1, "Choose files"),
      fileBrowser.element,
    ),
    page,
  );
  const { default_output_directory } = await fileBrowser.openDirectory();
  runRequest.output_directory ??= default_output_directory;
  renderPage();
}

function createStepHeading(stepNumber, title, hint) {
  return createElement(
    ".row.step",
    {},
    createElement("span.badge", {}, stepNumber),
    createElement("h2", {}, title),
    hint,
  );
}

function createIntroduction(onDemoClick) {
  return createElement(
    ".empty",
    {},
    createElement("h1", {}, "Map the shapes of your cells"),
    createElement(
      "p",
      {},
      "On the left, add movies, masks or outlines, or a sample sheet that lists them. ",
      "A folder of frames is one movie.",
    ),
    createElement(
      "p",
      {},
      createElement("button", { onclick: onDemoClick }, "Try a simulated experiment"),
    ),
  );
}

/** Create a table that edits `rows` in place. `renderPage` is called when it must be rebuilt. */
function createSheetTable(rows, preview, renderPage) {
  const getValues = (row, column) => (column.isGroupColumn ? row.columns : row);

  const createCell = (row, column) => {
    const { name, title, properties } = column;
    const input = createElement("input", {
      ...properties,
      value: getValues(row, column)[name] ?? "",
      "aria-label": `${title} of ${row.file}`,
      oninput: () => (getValues(row, column)[name] = input.value.trim() || null),
      onchange: () => row === preview.row && !column.isGroupColumn && preview.showRow(row),
    });
    if (name === "image") input.setAttribute("list", "listed-files");
    return createElement("td", {}, input);
  };

  const createRow = (row) => {
    const previewRow = () => {
      preview.showRow(row);
      renderPage();
    };
    const removeRow = () => {
      rows.splice(rows.indexOf(row), 1);
      renderPage();
    };
    const fileButton = createElement(
      "button.flat",
      { onclick: previewRow, title: `Preview ${row.file}`, "aria-pressed": row === preview.row },
      createElement("span.name", {}, row.file),
    );
    const cells = SHEET_COLUMNS.map((column) => createCell(row, column));
    const removeButton = createIconButton("×", `Remove ${row.file}`, removeRow, "button.flat");
    return createElement(
      "tr",
      {},
      createElement("td", {}, fileButton),
      cells,
      createElement("td", {}, removeButton),
    );
  };

  const createHeaderCell = (column) => {
    const { name, title } = column;
    const fillDown = () => {
      for (let i = 1; i < rows.length; i++) {
        getValues(rows[i], column)[name] ??= getValues(rows[i - 1], column)[name];
      }
      renderPage();
    };
    const button = createIconButton(
      "↓",
      `Fill ${title} down into blank rows`,
      fillDown,
      "button.flat",
    );
    return createElement("th", {}, title, rows.length > 1 && name !== "image" && button);
  };

  const headerRow = createElement(
    "tr",
    {},
    createElement("th", {}, "File"),
    SHEET_COLUMNS.map(createHeaderCell),
    createElement("th"),
  );
  return createElement(
    "table",
    {},
    createElement("thead", {}, headerRow),
    createElement("tbody", {}, rows.map(createRow)),
  );
}
