// Displays, searches and filters the lists that the `searchable_list` macro embeds in a report as JSON.
"use strict";

const PAGE_SIZE = 25;

// Strings among the children become text nodes, so a user's data is never parsed as HTML.
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function renderTableRow(cellTag, cells) {
  return createElement("tr", "", ...cells.map((cell) => createElement(cellTag, "", cell)));
}

// Renders the rows that one query of a proof returns. `result.total` also counts the rows that are not shown.
function renderQueryResult(result) {
  const total = formatCount(result.total, "row");
  const count = result.rows.length < result.total ? `${result.rows.length} of ${total}` : total;
  const rows = result.rows.map((row) => renderTableRow("td", row));
  const table = createElement("table", "", renderTableRow("th", result.columns), ...rows);
  return createElement("div", "", createElement("h3", "", `${result.title}: ${count}`), table);
}

// Returns a heading and a block of preformatted text, or no elements if there is no text.
function renderTextBlock(title, text) {
  return text ? [createElement("h3", "", title), createElement("pre", "", text)] : [];
}

// Renders a finding, a dropped row or a mark as one line that expands to show the details.
function renderEntry(entry) {
  const origin = [entry.source, `position ${entry.position}`, entry.row_id, entry.database, entry.fate];
  const summary = createElement(
    "summary",
    "",
    createElement("span", `tag ${entry.verdict ?? ""}`, entry.check ?? entry.reason ?? entry.verdict),
    createElement("span", "", entry.question ?? entry.detail ?? ""),
    createElement("span", "quiet", origin.filter(Boolean).join(" · ")),
  );
  const body = createElement(
    "div",
    "",
    createElement("p", "", entry.detail ?? ""),
    ...renderTextBlock("Start of the text", entry.text),
    ...renderTextBlock("Evidence", entry.evidence),
    ...renderTextBlock("Gold SQL", entry.gold_sql),
    ...renderTextBlock("Its other golds, which a new gold replaces too", entry.other_golds?.join(";\n")),
    ...renderTextBlock("Suggested fix", entry.suggestion),
    ...renderTextBlock("Predicted SQL", entry.sql),
    createElement("div", "answers", ...(entry.shows ?? []).map(renderQueryResult)),
    ...renderTextBlock("Proof, to paste into sqlite3 or psql", entry.proof),
  );
  return createElement("details", "", summary, body);
}

// Calls `showMatches` with the entries that match a section's search form, now and whenever the form changes.
function setUpSearch(section, entries, showMatches, getValue = (entry, column) => entry[column]) {
  const form = section.querySelector("form");
  // Everything that a reader sees is searched, but for the proof and its results.
  const searchTexts = entries.map(({ shows, proof, group, state, row_verdict, ...fields }) =>
    Object.values(fields).join(" ").toLowerCase(),
  );

  function search() {
    const { words, ...dropdowns } = Object.fromEntries(new FormData(form));
    const terms = words.toLowerCase().split(/\s+/);
    const filters = Object.entries(dropdowns).filter(([, value]) => value);
    const matches = entries.filter(
      (entry, index) =>
        filters.every(([column, value]) => getValue(entry, column) === value) &&
        terms.every((term) => searchTexts[index].includes(term)),
    );
    const counts = [matches.length, entries.length].map((count) => count.toLocaleString("en"));
    section.querySelector("output").textContent = counts.join(" of ");
    showMatches(matches);
  }

  form.addEventListener("input", search);
  form.addEventListener("submit", (event) => event.preventDefault());
  search();
}

// Connects one list's search form and "Show more" button to the entries in its JSON script element.
function setUpList(jsonScript) {
  const section = jsonScript.parentElement;
  const list = section.querySelector(".entries");
  const moreButton = section.querySelector("button");
  let matches = [];

  function showMore() {
    const shownCount = list.children.length;
    list.append(...matches.slice(shownCount, shownCount + PAGE_SIZE).map(renderEntry));
    moreButton.hidden = list.children.length === matches.length;
  }

  moreButton.addEventListener("click", showMore);
  setUpSearch(section, JSON.parse(jsonScript.textContent), (found) => {
    matches = found;
    list.replaceChildren();
    showMore();
  });
}

document.querySelectorAll('.list > script[type="application/json"]').forEach(setUpList);
