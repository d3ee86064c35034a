// The lines of the map: links, their traffic, a request's paths, and moves.

import { classes, svg } from "./dom.js";
import { bitRate } from "./format.js";
import { linkShape } from "./layout.js";

const MOST_LINKS = 3000;
const LABELS = 6;
const CONGESTED = 0.8;
const MOVE_SHOWN_MS = 10_000;

// Each link with traffic once, in its busier direction, the busiest first.
function busiest(load) {
  const seen = new Set();
  return [...(load.links ?? [])]
    .sort((a, b) => b[2] - a[2])
    .filter(([from, to]) => !seen.has(`${to}\n${from}`) && seen.add(`${from}\n${to}`));
}

export function drawLinks(view, boxes, near) {
  const { cluster } = view.run;
  const shape = ([a, b]) => linkShape(boxes.get(a), boxes.get(b)).d;
  const all = (kind, links) => svg("path", { class: `link ${kind}`, d: links.map(shape).join(" ") });
  const plain = [
    ...cluster.links,
    ...Object.entries(cluster.servers).map(([name, server]) => [name, server.switch]),
  ].filter((link) => link.every(near));
  const ways = busiest(view.moment.load);
  const traffic = ways.map((way) => {
    const style = { "stroke-width": `${(0.14 + 0.26 * Math.sqrt(way[2] / ways[0][2])).toFixed(1)}em` };
    return svg("path", {
      class: classes("link traffic", way[3] >= CONGESTED && "congested"),
      d: shape(way),
      style,
    });
  });
  return [
    all(plain.length > 200 ? "faint" : "", plain.length > MOST_LINKS ? [] : plain),
    all("chosen", view.request?.links ?? []),
    [...view.scene.links.values()].map((link) => all("broken", [link])),
    // In a fixed order, so that each keeps its element and its animation.
    traffic.sort((a, b) => a.getAttribute("d").localeCompare(b.getAttribute("d"))),
  ];
}

function drawLabels(view, boxes, em) {
  const placed = [];
  for (const [from, to, bits, share] of busiest(view.moment.load)) {
    const { x, y } = linkShape(boxes.get(from), boxes.get(to));
    const text = share === null ? bitRate(bits) : `${bitRate(bits)}, ${Math.round(100 * share)}%`;
    const clear = placed.every(
      (other) => Math.abs(other.x - x) > 0.62 * em * text.length || Math.abs(other.y - y) > 1.3 * em,
    );
    if (clear && placed.length < LABELS && !boxes.get(from).stacked && !boxes.get(to).stacked)
      placed.push({ x, y, text });
  }
  return placed.map(({ x, y, text }) =>
    svg("text", { class: "rate", x: Math.max(x, 0.33 * em * text.length), y }, text),
  );
}

function arrow(source, target, colour, em) {
  // A server's box is too small to be drawn over.
  const [from, to] = [source, target].map((box) => ({
    x: box.x,
    y: box.height < 3 * em ? box.y - box.height / 2 - 0.5 * em : box.y,
  }));
  const [x, y] = [(from.x + to.x) / 2, (from.y + to.y) / 2];
  const length = Math.hypot(to.x - from.x, to.y - from.y) || 1;
  const bend = (Math.sign(to.x - from.x || 1) * Math.min(0.3 * length, 5 * em)) / length;
  const [viaX, viaY] = [x + (to.y - from.y) * bend, Math.max(y - (to.x - from.x) * bend, 0)];
  const d = `M${from.x},${from.y} Q${viaX},${viaY} ${to.x},${to.y}`;
  const turn = `translate(${to.x} ${to.y}) rotate(${(Math.atan2(to.y - viaY, to.x - viaX) * 180) / Math.PI}) scale(${em})`;
  const head = svg("path", { class: "head", d: "M.6,0 L-.7,.65 L-.7,-.65 Z", transform: turn });
  return svg(
    "g",
    { class: "move", style: { color: colour } },
    svg("path", { class: "halo", d }),
    svg("path", { class: "shaft", d, pathLength: 1 }),
    head,
  );
}

// A move stays on the map for a few seconds.
function drawMoves(view, boxes, em) {
  const recent = view.past.filter(
    (moment) => moment === view.moment || (!view.run.simulated && view.moment.at - moment.at < MOVE_SHOWN_MS),
  );
  const moves = recent
    .flatMap((moment) => moment.events)
    .filter((event) => event.sources?.length && event.targets.length);
  return moves
    .filter(({ request }) => !view.wanted || request === view.wanted)
    .slice(-8)
    .flatMap(({ sources, targets, request }) =>
      targets
        .slice(0, 4)
        .map((target, i) =>
          arrow(boxes.get(sources[i % sources.length]), boxes.get(target), view.run.colour(request), em),
        ),
    );
}

export const drawOverlay = (view, boxes, em) => [
  svg("g", {}, drawMoves(view, boxes, em)),
  svg("g", {}, drawLabels(view, boxes, em)),
];
