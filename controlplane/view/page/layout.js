// Where each machine goes, in pixels: a row for each tier, and each rack's servers below.
// It fills whatever room it is given. Text keeps its size, and map.css shows as much as a box can hold.

const TIERS = ["core", "agg", "tor"];
// In em
export const READABLE_WIDTH = 9.1;
const SWITCH = { width: 13, height: 9.6, narrowHeight: 7 };
const SERVER = { width: 4.6, least: 2.9, height: 2.1 };

const rowsOf = (cluster) =>
  TIERS.map((tier) =>
    Object.keys(cluster.switches).filter((name) => cluster.switches[name].tier === tier),
  ).filter((row) => row.length);

export const columnsOf = (cluster) => Math.max(...rowsOf(cluster).map((row) => row.length));

// A small cluster is drawn larger, by up to half.
export function magnification(cluster, width, height, em) {
  const room = Math.min(
    width / (columnsOf(cluster) * SWITCH.width),
    height / (rowsOf(cluster).length * 1.5 * SWITCH.height + 8),
  );
  return Math.max(1, Math.min(room / em, 1.5));
}

function racksOf(cluster) {
  const racks = new Map(Object.keys(cluster.switches).map((name) => [name, []]));
  for (const [name, server] of Object.entries(cluster.servers)) racks.get(server.switch).push(name);
  return [...racks.values()].filter((rack) => rack.length);
}

// Returns each machine's box, by name: its centre, width and height, and `stacked` if its link comes from the side.
export function layOut(cluster, width, height, em) {
  const [rows, racks, boxes] = [rowsOf(cluster), racksOf(cluster), new Map()];
  const gap = (slot) => Math.min(slot * 0.08, 0.6 * em);

  const rackSlot = width / racks.length;
  const largest = Math.max(...racks.map((rack) => rack.length));
  const down = Math.ceil(largest / Math.max(1, Math.floor(rackSlot / (SERVER.least * em))));
  const across = Math.ceil(largest / down);
  const pitch = Math.min(SERVER.height * em, (0.26 * height) / down);
  const serversTop = height - down * pitch - 0.3 * em;
  const stacked = down > 1;
  const slot = Math.min((rackSlot - gap(rackSlot)) / across, SERVER.width * em);
  racks.forEach((rack, r) =>
    rack.forEach((name, i) => {
      const x = (r + 0.5) * rackSlot + ((i % across) - (Math.min(across, rack.length) - 1) / 2) * slot;
      const y = serversTop + (Math.floor(i / across) + 0.5) * pitch;
      const margin = stacked ? 1.5 * gap(slot) : gap(slot);
      boxes.set(name, {
        x: x + (stacked ? margin / 2 : 0),
        y,
        width: slot - margin,
        height: pitch * 0.88,
        stacked,
      });
    }),
  );

  const sideways = cluster.links.some((link) => link.every((end) => rows[0].includes(end)));
  const room = serversTop - (stacked ? 1.5 : 3.2) * em;
  const top = sideways ? room / (rows.length + 1.5) : 0.4 * em;
  const sizes = rows.map((row) => {
    const slotWidth = width / (rows.length > 1 && row.length < 5 ? columnsOf(cluster) : row.length);
    const boxWidth = Math.min(Math.max(slotWidth, Math.min(width / row.length, 10 * em)), SWITCH.width * em);
    const tallest = (boxWidth < 4.6 * em ? SWITCH.narrowHeight : SWITCH.height) * em;
    return { width: boxWidth - gap(boxWidth), height: Math.min(tallest, ((room - top) / rows.length) * 0.8) };
  });
  const between =
    (room - top - sizes.reduce((sum, each) => sum + each.height, 0)) / Math.max(rows.length - 1, 1);
  let y = rows.length > 1 ? top : sideways ? Math.max(top, between * 0.7) : between / 2;
  rows.forEach((row, r) => {
    row.forEach((name, i) =>
      boxes.set(name, { x: ((i + 0.5) * width) / row.length, y: y + sizes[r].height / 2, ...sizes[r] }),
    );
    y += sizes[r].height + between;
  });
  return boxes;
}

// A link as an SVG path from `a` to `b`, and the point at which to label it.
export function linkShape(a, b) {
  const point = (x, y) => `${x.toFixed(1)},${y.toFixed(1)}`;
  if (a.y === b.y) {
    const [x, y] = [(a.x + b.x) / 2, a.y - a.height / 2];
    const rise = Math.min(Math.abs(a.x - b.x) / 2.5, 1.8 * y);
    return { d: `M${point(a.x, y)} Q${point(x, y - rise)} ${point(b.x, y)}`, x, y: y - rise / 2 };
  }
  const [upper, lower] = a.y < b.y ? [a, b] : [b, a];
  const [top, bottom, side] = [
    upper.y + upper.height / 2,
    lower.y - lower.height / 2,
    lower.x - lower.width / 2,
  ];
  const trunk = side - Math.min(lower.width * 0.07, 4);
  const corners = lower.stacked
    ? [
        [upper.x, top],
        [trunk, top + 12],
        [trunk, lower.y],
        [side, lower.y],
      ]
    : [
        [upper.x, top],
        [lower.x, bottom],
      ];
  const d = `M${(upper === a ? corners : corners.reverse()).map((corner) => point(...corner)).join(" L")}`;
  // Off the middle, where links cross.
  return { d, x: upper.x + (lower.x - upper.x) * 0.62, y: top + (bottom - top) * 0.62 };
}
