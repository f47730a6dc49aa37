// Renders a table that can be filtered, sorted and exported. `voicelex.corpus.report.tables` builds its data.
const INITIAL_ROW_LIMIT = 10;
const ROW_LIMIT_MULTIPLIER = 4;
const NUMERIC_KINDS = ["score", "number"];
const WIDE_KINDS = ["name", "text", "path"];
const SCORE_MULTIPLIER = 10000;  // as in word_columns.py
const collator = new Intl.Collator("en", { numeric: true });

// A search term must match at the start of a word, so that "male" does not match "female".
function createSearchPattern(term) {
  const escapedTerm = term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(`(?<![a-z])${escapedTerm}`, "i");
}

// Empty cells sort last in both directions. The "~" that marks an estimate is ignored.
function compareCells(first, second, isAscending) {
  if (first === null && second === null) return 0;
  if (first === null) return 1;
  if (second === null) return -1;
  const order = typeof first === "number"
    ? first - second
    : collator.compare(first.replace(/^~/, ""), second.replace(/^~/, ""));
  return isAscending ? order : -order;
}

function renderCell(cell, { label, kind }, value, clipIndex) {
  cell.className = kind;
  cell.dataset.label = label;
  if (value === null) return;
  if (kind === "score") {
    cell.style.background = `rgb(52 116 196 / ${45 * value ** 2}%)`;
    cell.append(value.toFixed(2));
  } else if (kind === "name" && clipIndex !== null) {
    cell.append(createPlayButton(clipIndex, value));
  } else {
    cell.append(value);
  }
}

// Returns one of a row's `word_scores`, which are little-endian 16-bit integers in Base64.
function decodeWordScore(row, wordIndex) {
  if (!row.word_scores) return null;
  const bytes = atob(row.word_scores);
  return (bytes.charCodeAt(2 * wordIndex) + 256 * bytes.charCodeAt(2 * wordIndex + 1)) / SCORE_MULTIPLIER;
}

function normalizeWord(word) {
  return word.toLowerCase().replace(/[\s-]+/g, " ").trim();
}

function appendCsvCells(line, cells) {
  return [line.replace(/\r\n$/, ""), ...cells].join(",") + "\r\n";
}

function initializeTable(name, { columns, rows, csv: csvHeader, optional_words: optionalWords }) {
  const findElement = (selector) => getElement(`${name}-table`).querySelector(selector);
  const findWordIndex = (text) => optionalWords.findIndex(({ word }) => normalizeWord(word) === normalizeWord(text));
  const getAddedColumns = () => columns.filter((column) => column.isAdded);
  columns.forEach((column, index) => { column.getValue = (row) => row.cells[index]; });
  let rowLimit = INITIAL_ROW_LIMIT;
  let sortOrder = null;  // { column, isAscending }

  function filterRows() {
    const patterns = findElement("input").value.split(/\s+/).filter(Boolean).map(createSearchPattern);
    const tag = findElement("select").value;
    return rows.filter((row) => {
      if (tag && !row.tags.includes(tag)) return false;
      return patterns.every((pattern) => pattern.test(row.cells.join(" ")));
    });
  }

  function renderRows() {
    const matchingRows = filterRows();
    const body = findElement("tbody");
    const narrowColumns = columns.filter(({ kind }) => !WIDE_KINDS.includes(kind));
    findElement("table").style.setProperty("--narrow-column-count", narrowColumns.length);
    body.replaceChildren();
    for (const row of matchingRows.slice(0, rowLimit)) {
      const rowElement = body.insertRow();
      for (const column of columns) renderCell(rowElement.insertCell(), column, column.getValue(row), row.clip);
    }
    findElement("[role=status]").textContent = `${matchingRows.length} of ${rows.length}`;
    findElement(".more").hidden = matchingRows.length <= rowLimit;
  }

  function renderHeadings() {
    for (const column of columns) {
      column.heading = createElement("th", { scope: "col", className: column.kind });
      column.heading.append(createElement("button", { textContent: column.label, onclick: () => toggleSort(column) }));
    }
    findElement("thead tr").replaceChildren(...columns.map((column) => column.heading));
  }

  function sortRows(column, isAscending) {
    sortOrder = { column, isAscending };
    findElement("[aria-sort]")?.removeAttribute("aria-sort");
    column.heading.ariaSort = isAscending ? "ascending" : "descending";
    rows.sort((first, second) => compareCells(column.getValue(first), column.getValue(second), isAscending));
    renderRows();
  }

  // The first click sorts numbers in descending order and text in ascending order. Each later click reverses it.
  function toggleSort(column) {
    sortRows(column, sortOrder?.column === column ? !sortOrder.isAscending : !NUMERIC_KINDS.includes(column.kind));
  }

  function applyFilter() {
    rowLimit = INITIAL_ROW_LIMIT;
    renderRows();
    // A caption mentions only a few words, so a word typed as a filter misses most of the voices that have it.
    const optionalWord = optionalWords[findWordIndex(findElement("input").value)];
    findElement(".word-hint").hidden = !optionalWord;
    findElement(".word-hint button").textContent = `Sort everyone by “${optionalWord?.word}” instead`;
  }

  function addWordColumn(wordIndex) {
    const { word, scale, trust } = optionalWords[wordIndex];
    const column = { label: word, kind: "score", isAdded: true, getValue: (row) => decodeWordScore(row, wordIndex) };
    columns.splice(columns.findIndex(({ kind }) => kind === "text"), 0, column);
    renderHeadings();

    const removeButton = createElement("button", {
      type: "button",
      textContent: `${word} (${scale === "rank" ? "" : `${scale}, `}trust: ${trust}) ✕`,
      title: "Remove this column",
    });
    removeButton.onclick = () => {
      columns.splice(columns.indexOf(column), 1);
      column.heading.remove();
      removeButton.remove();
      renderRows();
    };
    findElement(".added-words").append(removeButton);
    return column;
  }

  function sortByWord(wordIndex) {
    const existingColumn = columns.find(({ label, kind }) => kind === "score" && findWordIndex(label) === wordIndex);
    sortRows(existingColumn ?? addWordColumn(wordIndex), false);
  }

  function initializeWordForm(form) {
    const input = form.elements.word;
    input.oninput = () => {
      const isKnown = findWordIndex(input.value) >= 0;
      input.setCustomValidity(isKnown ? "" : "Choose a word from the list. For any other, write the report with a query.");
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      sortByWord(findWordIndex(input.value));
      form.reset();
    };
    findElement(".word-hint button").onclick = () => {
      sortByWord(findWordIndex(findElement("input").value));
      findElement("input").value = "";
      applyFilter();
    };
  }

  const tags = new Set(rows.flatMap((row) => row.tags));
  for (const tag of [...tags].sort()) findElement("select").add(new Option(tag));

  findElement("input").oninput = applyFilter;
  findElement("select").onchange = applyFilter;
  findElement(".more").onclick = () => {
    rowLimit *= ROW_LIMIT_MULTIPLIER;
    renderRows();
  };
  findElement(".export").onclick = () => {
    // The prefix keeps a word such as "age" from repeating the name of another column.
    const header = appendCsvCells(csvHeader, getAddedColumns().map(({ label }) => `"score ${label.replaceAll('"', '""')}"`));
    const lines = filterRows().map((row) => appendCsvCells(row.csv, getAddedColumns().map(({ getValue }) => getValue(row))));
    downloadText(`${name}.csv`, header + lines.join(""), "text/csv");
  };
  if (optionalWords.length) initializeWordForm(findElement(".word-form"));
  renderHeadings();
  renderRows();
}
