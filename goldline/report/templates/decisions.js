// Holds a reviewer's decisions, keeps them in the browser's storage, and writes them as a corrections file.
//
// A decision is about a row, and is shared by all of the row's findings. It is `{action, check, sql}`, where `action`
// is "accept", "edit", "keep" or "drop", and the first two have the new gold in `sql`.

const NOTE_BY_ACTION = { accept: "Repaired", edit: "Edited", keep: "Kept", drop: "Dropped" };

class Decisions {
  #storageKey;
  #earlier;
  #byRow = new Map();
  #history = [];
  // False once the browser has refused to store the decisions.
  areStored = true;

  constructor(name, earlierCorrections) {
    this.#storageKey = `goldline-review:${name}`;
    this.#earlier = new Map(earlierCorrections.map((correction) => [correction.id, correction]));
    this.load();
  }

  get canUndo() {
    return this.#history.length > 0;
  }

  // Returns the decision on a finding's row that was taken in this report, if there is one.
  get(finding) {
    return this.#byRow.get(finding.state);
  }

  // Returns the correction of a finding's row that the build or the audit has applied already, if there is one.
  getEarlier(finding) {
    return this.#earlier.get(finding.correction_id);
  }

  isDecided(finding) {
    return Boolean(this.get(finding) ?? this.getEarlier(finding)?.decision);
  }

  // Returns whether there would be nothing in the corrections file.
  isEmpty(findings) {
    return this.#earlier.size === 0 && !findings.some((finding) => this.get(finding));
  }

  // Takes pairs of a finding and its decision, which `undo` reverts together. An undefined decision clears the row's.
  set(pairs) {
    const changes = pairs.map(([finding, decision]) => [finding.state, decision]);
    this.#history.push(changes.map(([key]) => [key, this.#byRow.get(key)]));
    this.#apply(changes);
  }

  undo() {
    this.#apply(this.#history.pop() ?? []);
  }

  // Reads the stored decisions, which another tab may have changed. Decisions that couldn't be stored are kept.
  load() {
    if (!this.areStored) {
      return;
    }
    try {
      this.#byRow = new Map(JSON.parse(localStorage.getItem(this.#storageKey)));
    } catch {
      this.areStored = false;
    }
  }

  // Returns the earlier corrections, updated with the decisions on these findings, as JSON Lines.
  toCorrectionsFile(findings) {
    const corrections = new Map(this.#earlier);
    for (const finding of findings) {
      const decision = this.get(finding);
      if (decision) {
        corrections.set(finding.correction_id, this.#toCorrection(finding, decision));
      }
    }
    return [...corrections.values()].map((correction) => `${JSON.stringify(correction)}\n`).join("");
  }

  // A new gold is audited afresh, so it lifts an earlier "keep" or "drop". Those two leave an earlier gold in place.
  #toCorrection(finding, { action, check, sql }) {
    const earlier = this.getEarlier(finding);
    const change = sql ? { gold_sql: sql } : { gold_sql: earlier?.gold_sql, decision: action };
    const note = `${NOTE_BY_ACTION[action]} in review: ${check}.`;
    return { id: finding.correction_id, ...change, note: [earlier?.note, note].filter(Boolean).join(" ") };
  }

  #apply(changes) {
    for (const [key, decision] of changes) {
      if (decision) {
        this.#byRow.set(key, decision);
      } else {
        this.#byRow.delete(key);
      }
    }
    try {
      localStorage.setItem(this.#storageKey, JSON.stringify([...this.#byRow]));
      this.areStored = true;
    } catch {
      this.areStored = false;
    }
  }
}
