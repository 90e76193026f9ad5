// Displays the findings in groups with one cause, and lets a reviewer decide on them with the mouse or the keyboard.

const ROWS_SHOWN_PER_GROUP = 3;
// The first letter of each action is its key.
const ACTIONS = {
  accept: { label: "Accept", done: "accepted", hint: "Replace the gold with the suggested fix" },
  edit: { label: "Edit", done: "edited", hint: "Write a new gold" },
  keep: { label: "Keep", done: "kept", hint: "Keep the row as it is" },
  drop: { label: "Drop", done: "dropped", hint: "Leave the row out of the dataset" },
  clear: { label: "Clear", hint: "Take the decision back" },
};

function createButton(label, onClick) {
  const button = createElement("button", "", label);
  button.type = "button";
  button.addEventListener("click", onClick);
  return button;
}

class ReviewList {
  #section;
  // One finding of each row.
  #rows;
  #decisions;
  #groups = [];
  // What each bar of buttons on the page decides on: one finding, or those of a group.
  #findingsByBar = new WeakMap();

  constructor(section) {
    const data = JSON.parse(section.querySelector("script").textContent);
    this.#section = section;
    this.#rows = [...new Map(data.findings.map((finding) => [finding.state, finding])).values()];
    this.#decisions = new Decisions(data.name, data.corrections);
    this.#find(".more").addEventListener("click", () => this.#showMoreGroups());
    this.#find(".undo").addEventListener("click", () => this.#undo());
    this.#find(".download").addEventListener("click", () => this.#download());
    document.addEventListener("keydown", (event) => this.#handleKey(event));
    window.addEventListener("storage", () => {
      this.#decisions.load();
      this.#refresh();
    });
    const getStatus = (finding) => (this.#decisions.isDecided(finding) ? "decided" : "undecided");
    const getValue = (finding, column) => (column === "status" ? getStatus(finding) : finding[column]);
    setUpSearch(section, data.findings, (matches) => this.#showMatches(matches), getValue);
  }

  #find(selector) {
    return this.#section.querySelector(selector);
  }

  #showMatches(matches) {
    const groups = new Map(matches.map((finding) => [finding.group, []]));
    matches.forEach((finding) => groups.get(finding.group).push(finding));
    this.#groups = [...groups.values()].sort((first, second) => second.length - first.length);
    this.#find("output").append(`, with ${formatCount(groups.size, "cause")}`);
    this.#find(".entries").replaceChildren();
    this.#showMoreGroups();
  }

  #showMoreGroups() {
    const list = this.#find(".entries");
    const shownCount = list.children.length;
    list.append(...this.#groups.slice(shownCount, shownCount + PAGE_SIZE).map((group) => this.#renderGroup(group)));
    this.#find(".more").hidden = list.children.length === this.#groups.length;
    this.#refresh();
  }

  #renderGroup(findings) {
    const rows = createElement("div", "rows");
    const moreButton = createButton("", () => {
      showRows(PAGE_SIZE);
      this.#refresh();
    });
    const showRows = (count) => {
      const next = findings.slice(rows.children.length, rows.children.length + count);
      rows.append(...next.map((finding) => this.#renderItem("finding", renderEntry(finding), [finding])));
      const hiddenCount = findings.length - rows.children.length;
      moreButton.textContent = `Show more of this group (${formatCount(hiddenCount, "row")} left)`;
      moreButton.hidden = hiddenCount === 0;
    };
    showRows(ROWS_SHOWN_PER_GROUP);
    if (findings.length === 1) {
      return createElement("div", "group", rows);
    }
    return createElement("div", "group several", this.#renderCause(findings), rows, moreButton);
  }

  #renderCause(findings) {
    const { check, verdict, database, table_column: column, gold_sql: gold, detail } = findings[0];
    const shared = column ? `the column ${column}` : gold ? "one gold" : "this fault";
    const title = createElement(
      "div",
      "title",
      createElement("span", `tag ${verdict}`, check),
      createElement("strong", "", `${formatCount(findings.length, "row")} share ${shared}`),
      createElement("span", "quiet", database ?? ""),
    );
    const cause = createElement("div", "", title);
    if (findings.every((finding) => finding.detail === detail)) {
      cause.append(createElement("p", "quiet", detail));
    }
    if (!column) {
      cause.append(...renderTextBlock("Gold SQL", gold), ...renderTextBlock("Suggested fix", findings[0].suggestion));
    }
    return this.#renderItem("cause", cause, findings);
  }

  // Renders a finding or a group's heading, with the buttons that decide on it.
  #renderItem(className, content, findings) {
    const bar = createElement("div", "actions", createElement("span", "status"));
    for (const [action, { label, hint }] of Object.entries(ACTIONS)) {
      const button = createButton(label, () => this.#act(action, bar));
      const key = findings.length > 1 ? `Shift+${label[0]}` : label[0];
      button.dataset.action = action;
      button.title = `${hint}${findings.length > 1 ? ", for the whole group" : ""} (${key})`;
      bar.append(button);
    }
    this.#findingsByBar.set(bar, findings);
    return createElement("div", `item ${className}`, content, bar);
  }

  // Returns the findings among these to which an action can apply.
  #select(action, findings) {
    switch (action) {
      case "accept":
        return findings.filter((finding) => finding.suggestion);
      case "edit": // One new gold can't answer the different questions that share a column.
        return findings.length === 1 || (findings[0].gold_sql && !findings[0].table_column) ? findings : [];
      case "keep":
        return findings.filter((finding) => finding.row_verdict !== "unusable");
      case "clear":
        return findings.filter((finding) => this.#decisions.get(finding));
      default:
        return findings;
    }
  }

  // Applies an action to a bar's findings. Returns whether that decided on any of them.
  #act(action, bar) {
    const findings = this.#select(action, this.#findingsByBar.get(bar));
    if (findings.length === 0) {
      return false;
    }
    if (action === "edit") {
      this.#openEditor(bar.parentElement, findings);
      return false;
    }
    const decide = ({ check, suggestion }) => ({ action, check, sql: action === "accept" ? suggestion : undefined });
    this.#decisions.set(findings.map((finding) => [finding, action === "clear" ? undefined : decide(finding)]));
    this.#refresh();
    return action !== "clear";
  }

  #openEditor(item, findings) {
    item.querySelector(".editor")?.remove();
    const previousFocus = document.activeElement;
    const gold = findings[0].gold_sql ?? "";
    const input = createElement("textarea", "");
    input.value = this.#decisions.get(findings[0])?.sql ?? gold;
    input.spellcheck = false;
    input.setAttribute("aria-label", "New gold SQL");
    const message = createElement("span", "quiet", "Ctrl+Enter saves. The next build or audit checks the new gold.");
    const close = () => {
      editor.remove();
      previousFocus.focus();
    };
    const save = () => {
      const sql = input.value.trim();
      if (!sql || sql === gold.trim()) {
        message.textContent = "Write a query that differs from the gold, or cancel.";
        message.className = "unusable";
        return;
      }
      this.#decisions.set(findings.map((finding) => [finding, { action: "edit", check: finding.check, sql }]));
      this.#refresh();
      close();
    };
    const buttons = [createButton("Save", save), createButton("Cancel", close)];
    const editor = createElement("div", "editor", input, ...buttons, message);
    editor.addEventListener("keydown", (event) => {
      if (event.key === "Escape") {
        close();
      } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
        event.preventDefault();
        save();
      }
    });
    item.append(editor);
    input.focus();
  }

  #undo() {
    this.#decisions.undo();
    this.#refresh();
  }

  #handleKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, .editor")) {
      return;
    }
    const key = event.key.toLowerCase();
    const item = event.target.closest(".review .item");
    const action = Object.keys(ACTIONS).find((name) => name[0] === key);
    if (key === "u") {
      this.#undo();
    } else if (key === "n" && !item) {
      this.#find(".entries summary")?.focus();
    } else if (item && ["n", "arrowdown", "p", "arrowup"].includes(key)) {
      this.#moveFocus(item, key === "n" || key === "arrowdown" ? 1 : -1, event.shiftKey);
    } else if (item && action) {
      const target = event.shiftKey ? item.closest(".group").querySelector(".item") : item;
      if (this.#act(action, target.querySelector(".actions"))) {
        this.#moveFocus(item, 1, event.shiftKey);
      }
    } else {
      return;
    }
    event.preventDefault();
  }

  // Moves to the next or the previous row, or group, and shows more of them if it must. An open row opens the next.
  #moveFocus(item, step, byGroup) {
    const group = item.closest(".group");
    if (step > 0 && !byGroup && item.matches(".finding:last-child")) {
      group.querySelector(":scope > button:not([hidden])")?.click();
    }
    if (step > 0 && !group.nextElementSibling) {
      this.#showMoreGroups();
    }
    const items = [...this.#section.querySelectorAll(".item")];
    const candidates = step > 0 ? items.slice(items.indexOf(item) + 1) : items.slice(0, items.indexOf(item)).reverse();
    const next = candidates.find((other) => other.matches(".finding") && !(byGroup && group.contains(other)));
    if (next) {
      const current = item.querySelector("details");
      if (current?.open) {
        current.open = false;
        next.querySelector("details").open = true;
      }
      next.querySelector("summary").focus({ preventScroll: true });
      next.scrollIntoView({ block: "nearest" });
    }
  }

  // Updates the buttons that are on the page, and the totals.
  #refresh() {
    for (const bar of this.#section.querySelectorAll(".actions")) {
      const findings = this.#findingsByBar.get(bar);
      for (const button of bar.querySelectorAll("button")) {
        const { action } = button.dataset;
        const selected = this.#select(action, findings);
        const isChosen = selected.length > 0 && selected.every((finding) => this.#isChosen(action, finding));
        button.disabled = selected.length === 0;
        button.setAttribute("aria-pressed", isChosen);
      }
      bar.querySelector(".status").textContent = this.#describe(findings);
    }
    const decided = this.#rows.filter((finding) => this.#decisions.isDecided(finding)).length;
    const total = formatCount(this.#rows.length, "row");
    this.#find(".progress").textContent = `${decided.toLocaleString("en")} of ${total} decided`;
    this.#find(".undo").disabled = !this.#decisions.canUndo;
    this.#find(".download").disabled = this.#decisions.isEmpty(this.#rows);
    this.#find(".not-stored").hidden = this.#decisions.areStored;
  }

  #isChosen(action, finding) {
    const decision = this.#decisions.get(finding);
    // A row can have several findings, and only one of their suggestions can be its gold.
    return decision?.action === action && (action !== "accept" || decision.sql === finding.suggestion);
  }

  #describe(findings) {
    if (findings.length > 1) {
      const decided = findings.filter((finding) => this.#decisions.isDecided(finding)).length;
      return decided ? `${decided.toLocaleString("en")} decided` : "";
    }
    const [finding] = findings;
    const decision = this.#decisions.get(finding);
    const earlier = this.#decisions.getEarlier(finding);
    if (decision) {
      return this.#isChosen(decision.action, finding) ? ACTIONS[decision.action].done : `repaired for ${decision.check}`;
    }
    return earlier ? `${ACTIONS[earlier.decision]?.done ?? "corrected"} earlier` : "";
  }

  #download() {
    const file = new Blob([this.#decisions.toCorrectionsFile(this.#rows)], { type: "application/jsonl" });
    const link = document.createElement("a");
    link.href = URL.createObjectURL(file);
    link.download = "corrections.jsonl";
    link.click();
  }
}

document.querySelectorAll("section.review").forEach((section) => new ReviewList(section));
