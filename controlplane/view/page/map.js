// The map of the cluster, and its zoom. Zooming widens it; its height always fits.

import { byId, show } from "./dom.js";
import { READABLE_WIDTH, columnsOf, layOut, magnification } from "./layout.js";
import { drawLinks, drawOverlay } from "./links.js";
import { drawMachines } from "./machines.js";

const ZOOM_STEP = 1.5;
const [viewport, map] = [byId("viewport"), byId("map")];

let view = null;
let zoom = 1;
let framed = "";
let drawn = [];

const em = () => parseFloat(getComputedStyle(map).fontSize);
const readableZoom = () =>
  Math.max(1, (READABLE_WIDTH * em() * columnsOf(view.run.cluster)) / viewport.clientWidth);
const boxesAt = (scale) =>
  layOut(view.run.cluster, Math.floor(viewport.clientWidth * scale), viewport.clientHeight, em());

function draw() {
  const usual = parseFloat(getComputedStyle(viewport).fontSize);
  map.style.fontSize = `${magnification(view.run.cluster, viewport.clientWidth, viewport.clientHeight, usual)}em`;
  const boxes = boxesAt(zoom);
  map.style.width = `${Math.floor(viewport.clientWidth * zoom)}px`;
  map.style.setProperty("--chosen", view.request ? view.run.colour(view.request.name) : "");
  // The boxes are many, and seldom change.
  const inputs = [
    view.scene.switches,
    view.scene.servers,
    view.run,
    `${[...view.held]} ${view.request?.name} ${view.machine} ${map.style.width} ${viewport.clientHeight} ${em()}`,
  ];
  if (inputs.some((input, i) => input !== drawn[i])) show(byId("machines"), drawMachines(view, boxes));
  drawn = inputs;
  show(byId("links"), drawLinks(view, boxes));
  show(byId("overlay"), drawOverlay(view, boxes, em()));
}

// `centre` is a share of the map's width.
function zoomTo(scale, centre = (viewport.scrollLeft + viewport.clientWidth / 2) / map.clientWidth) {
  zoom = Math.max(1, Math.min(scale, 1.5 * readableZoom()));
  draw();
  viewport.scrollLeft = centre * map.clientWidth - viewport.clientWidth / 2;
}

// As near as makes the boxes readable, but not so near that one of these machines is out of view.
function bringIntoView(names) {
  if (!names.length) return zoomTo(1);
  for (let scale = readableZoom(); ; scale = Math.max(1, scale / 1.1)) {
    const boxes = boxesAt(scale);
    const edges = names
      .map((name) => boxes.get(name))
      .filter(Boolean)
      .flatMap((box) => [box.x - box.width / 2, box.x + box.width / 2]);
    const [left, right] = [Math.min(...edges), Math.max(...edges)];
    if (scale === 1 || right - left < viewport.clientWidth - em())
      return zoomTo(scale, (left + right) / 2 / (viewport.clientWidth * scale));
  }
}

export function drawMap(next) {
  view = next;
  const names = view.machine ? [view.machine] : [...view.held];
  // Between two placements it holds nothing, and the map stays where it is.
  if (names.join() === framed || (view.request && !names.length && view.request.condition === "placing"))
    return draw();
  framed = names.join();
  draw();
  bringIntoView(names);
}

byId("zoom-in").onclick = () => view && zoomTo(zoom * ZOOM_STEP);
byId("zoom-out").onclick = () => view && zoomTo(zoom / ZOOM_STEP);
byId("zoom-fit").onclick = () => view && zoomTo(1);
new ResizeObserver(() => view && draw()).observe(viewport);
addEventListener("resize", () => view && bringIntoView(view.machine ? [view.machine] : [...view.held]));
