// Figures as people read them.

export const number = (n) =>
  n.toLocaleString("en", n >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

export function counted(n, noun) {
  return `${number(n)} ${noun}${n === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
}

function scaled(amount, units) {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log10(amount || 1) / 3)));
  return [1000 ** power, units[power]];
}

const BYTES = ["B", "kB", "MB", "GB", "TB"];

export function size(bytes) {
  const [scale, unit] = scaled(bytes, BYTES);
  return `${number(bytes / scale)} ${unit}`;
}

// Both in the unit of the capacity. What is in use never reads as 0.
export function sizeOf(used, capacity) {
  const [scale, unit] = scaled(capacity, BYTES);
  return `${used && used < scale / 10 ? "<0.1" : used < 10 * scale ? +(used / scale).toFixed(1) : Math.floor(used / scale)}/${number(capacity / scale)} ${unit}`;
}

export function bitRate(bits) {
  const [scale, unit] = scaled(bits, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s"]);
  return `${number(+(bits / scale).toPrecision(2))} ${unit}`;
}

// A simulated run has the trace's time, and any other the time of day.
export function clock(ms, simulated) {
  if (!simulated) return new Date(ms).toLocaleTimeString("en-GB");
  const two = (n) => String(Math.floor(n)).padStart(2, "0");
  return `${Math.floor(ms / 3.6e6)}:${two((ms / 6e4) % 60)}:${two((ms / 1e3) % 60)}`;
}

// A switch's resources: the key, the name, one amount, and an amount of a capacity.
export const RESOURCES = [
  ["stages", "stages", (n) => counted(n, "stage"), (used, all) => `${used}/${all}`],
  ["sram_bytes", "SRAM", (n) => `${size(n)} of SRAM`, sizeOf],
  [
    "recirculation",
    "recirc.",
    (n) => `${number(n)}% of recirculation`,
    (used, all) => `${number(+used.toFixed(1))}/${all}%`,
  ],
];
