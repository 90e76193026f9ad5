"use strict";

const PAGE = 25;

// Data only ever becomes text nodes, never markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function answer(shown) {
  const line = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = `${shown.total.toLocaleString("en")} row${shown.total === 1 ? "" : "s"}`;
  const count = shown.rows.length < shown.total ? `${shown.rows.length} of ${rows}` : rows;
  const table = element("table", "", line("th", shown.columns), ...shown.rows.map((row) => line("td", row)));
  return element("div", "", element("h3", "", `${shown.title}: ${count}`), table);
}

function code(title, text) {
  return text ? [element("h3", "", title), element("pre", "", text)] : [];
}

function card(entry) {
  const place = [entry.source, `position ${entry.position}`, entry.row_id, entry.database, entry.fate];
  const summary = element(
    "summary",
    "",
    element("span", `tag ${entry.verdict ?? ""}`, entry.check ?? entry.reason),
    element("span", "", entry.question ?? entry.detail ?? ""),
    element("span", "quiet", place.filter(Boolean).join(" · ")),
  );
  const body = element(
    "div",
    "",
    element("p", "", entry.detail ?? ""),
    ...code("How it begins", entry.text),
    ...code("Gold SQL", entry.gold_sql),
    element("div", "answers", ...(entry.shows ?? []).map(answer)),
    ...code("Proof, to paste into sqlite3", entry.proof),
    ...code("Suggested repair", entry.suggestion),
  );
  return element("details", "", summary, body);
}

function searchable(data) {
  const section = data.parentElement;
  const [form, output, list, more] = ["form", "output", ".entries", "button"].map((one) => section.querySelector(one));
  const entries = JSON.parse(data.textContent);
  const texts = entries.map(({ shows, proof, ...rest }) => Object.values(rest).join(" ").toLowerCase());
  let matching = [];

  function showMore() {
    list.append(...matching.slice(list.children.length, list.children.length + PAGE).map(card));
    more.hidden = list.children.length === matching.length;
  }

  function search() {
    const { words, ...choices } = Object.fromEntries(new FormData(form));
    const wanted = words.toLowerCase().split(/\s+/);
    const chosen = Object.entries(choices).filter(([, value]) => value);
    matching = entries.filter(
      (entry, n) => chosen.every(([key, value]) => entry[key] === value) && wanted.every((word) => texts[n].includes(word)),
    );
    output.textContent = `${matching.length.toLocaleString("en")} of ${entries.length.toLocaleString("en")}`;
    list.replaceChildren();
    showMore();
  }

  form.addEventListener("input", search);
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", showMore);
  search();
}

document.querySelectorAll('.list > script[type="application/json"]').forEach(searchable);
