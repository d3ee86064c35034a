// The moments of a run, each with the whole scene that its changes lead to, and each request's colour.

const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#7b52ab", "#56b4e9", "#8c564b", "#9a9a00"];
const GOLDEN_ANGLE = 137.508;
const SECTIONS = ["requests", "switches", "servers", "links", "counts"];

function applied(scene, changes) {
  const next = {};
  for (const section of SECTIONS) {
    const before = scene?.[section] ?? new Map();
    next[section] = changes[section] ? new Map(before) : before;
    for (const [name, value] of Object.entries(changes[section] ?? {})) {
      if (value === null) next[section].delete(name);
      else next[section].set(name, value);
    }
  }
  return next;
}

export class History {
  moments = [];
  // Of a live cluster: how it is now, which may be newer than the last moment.
  present = null;
  #colours = new Map();

  // `about` has the `cluster` and, of a run that is over, its `title`, `note` and `simulated`.
  constructor(about) {
    Object.assign(this, about);
  }

  add(moments, present = null) {
    for (const moment of moments) this.moments.push(this.#withScene(moment));
    this.present = present && this.#withScene(present);
  }

  // A position is an index of `moments`, or null for the latest.
  at(position) {
    return position === null ? (this.present ?? this.moments.at(-1)) : this.moments[position];
  }

  upTo(position) {
    return this.moments.slice(0, position === null ? undefined : position + 1);
  }

  // A name keeps its colour for good, and no two names have the same.
  colour(name) {
    if (!this.#colours.has(name)) {
      const n = this.#colours.size;
      this.#colours.set(
        name,
        PALETTE[n] ?? `oklch(${[0.5, 0.65, 0.78][n % 3]} 0.14 ${(n * GOLDEN_ANGLE) % 360})`,
      );
    }
    return this.#colours.get(name);
  }

  #withScene(moment) {
    for (const name of Object.keys(moment.changes.requests ?? {})) this.colour(name);
    return { ...moment, scene: applied(moment.first ? null : this.moments.at(-1)?.scene, moment.changes) };
  }
}
