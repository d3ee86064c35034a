// The map of the cluster, and its zoom. Zooming widens it; its height always fits.

import { byId, show } from "./dom.js";
import { READABLE_WIDTH, columnsOf, layOut, magnification } from "./layout.js";
import { drawLinks, drawOverlay } from "./links.js";
import { drawMachines } from "./machines.js";

const ZOOM_STEP = 1.5;
const MANY_MACHINES = 400;
const [viewport, map] = [byId("viewport"), byId("map")];

let view = null;
let zoom = 1;
let framed = "";
let drawn = [];
let screen = null;

const em = () => parseFloat(getComputedStyle(map).fontSize);
const screenInView = () => Math.round(viewport.scrollLeft / viewport.clientWidth);
const readableZoom = () =>
  Math.max(1, (READABLE_WIDTH * em() * columnsOf(view.run.cluster)) / viewport.clientWidth);
const boxesAt = (scale) =>
  layOut(view.run.cluster, Math.floor(viewport.clientWidth * scale), viewport.clientHeight, em());

function magnify() {
  const usual = parseFloat(getComputedStyle(viewport).fontSize);
  map.style.fontSize = `${magnification(view.run.cluster, viewport.clientWidth, viewport.clientHeight, usual)}em`;
}

function draw() {
  magnify();
  const boxes = boxesAt(zoom);
  const { clientWidth: width, clientHeight: height } = viewport;
  map.style.width = `${Math.floor(width * zoom)}px`;
  map.style.setProperty("--chosen", view.request ? view.run.colour(view.request.name) : "");
  // Of a large cluster, only the screenful that is in view is drawn, with two on either side.
  screen = boxes.size > MANY_MACHINES ? screenInView() : null;
  const near = (name) => screen === null || Math.abs(boxes.get(name).x / width - screen - 0.5) < 2.5;
  // The boxes are many, and seldom change.
  const selection = [...view.held, view.request?.name, view.machine].join();
  const inputs = [
    view.scene.switches,
    view.scene.servers,
    view.run,
    selection,
    screen,
    zoom * width,
    height,
    em(),
  ];
  if (inputs.some((input, i) => input !== drawn[i])) show(byId("machines"), drawMachines(view, boxes, near));
  drawn = inputs;
  show(byId("links"), drawLinks(view, boxes, near));
  show(byId("overlay"), drawOverlay(view, boxes, em()));
}

// `centre` is a share of the map's width.
function zoomTo(scale, centre = (viewport.scrollLeft + viewport.clientWidth / 2) / map.clientWidth) {
  zoom = Math.max(1, Math.min(scale, 1.5 * readableZoom()));
  map.style.width = `${Math.floor(viewport.clientWidth * zoom)}px`;
  viewport.scrollLeft = centre * map.clientWidth - viewport.clientWidth / 2;
  draw();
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

export function drawMap(next = view) {
  view = next;
  // A map that has no width, as in a hidden frame, would need an endless zoom.
  if (!viewport.clientWidth) return;
  const names = view.machine ? [view.machine] : [...view.held];
  const wanted = [viewport.clientWidth, ...names].join();
  // Between two placements it holds nothing, and the map stays where it is.
  if (wanted === framed || (!names.length && view.request?.condition === "placing")) return draw();
  framed = wanted;
  magnify();
  bringIntoView(names);
}

byId("zoom-in").onclick = () => view && zoomTo(zoom * ZOOM_STEP);
byId("zoom-out").onclick = () => view && zoomTo(zoom / ZOOM_STEP);
byId("zoom-fit").onclick = () => view && zoomTo(1);
viewport.onscroll = () => screen !== null && screen !== screenInView() && draw();
new ResizeObserver(() => view && drawMap()).observe(viewport);
