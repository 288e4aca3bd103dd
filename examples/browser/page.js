import { asDigit, paint } from "./digit.js";

const PEN = 36;
const TIMED_MILLISECONDS = 4; // browsers' clocks are too coarse to time one inference

const element = (id) => document.getElementById(id);
const pad = element("pad");
const seen = element("seen").getContext("2d", { willReadFrequently: true });

let net, model;
try {
  net = await import("./model/net.mjs");
  model = await net.load();
} catch (error) {
  element("status").textContent = `No model. README.md says how to export one. ${error.message}`;
  throw error;
}
element("status").textContent = "A network of +1 and −1 runs on this page, in WebAssembly.";

const names = Array.from({ length: net.outputSize }, (_, index) => net.classes[index] ?? index);
const rows = names.map((name) => {
  const row = element("score").content.firstElementChild.cloneNode(true);
  row.querySelector(".name").textContent = name;
  return element("scores").appendChild(row);
});

let strokes = [];
let drawingPointer = null;
let isStale = false;

function timed(pixels) {
  const start = performance.now();
  for (let runs = 1; ; runs++) {
    const scores = model.run(pixels);
    const elapsed = performance.now() - start;
    if (elapsed >= TIMED_MILLISECONDS) return { scores, microseconds: (1000 * elapsed) / runs };
  }
}

function show({ scores = [], microseconds } = {}) {
  const [low, high] = [Math.min(...scores), Math.max(...scores)];
  const best = scores.indexOf(high);
  element("label").textContent = names[best] ?? "–";
  element("time").textContent = microseconds ? `${Math.round(microseconds)} µs` : "–";
  rows.forEach((row, index) => {
    row.classList.toggle("best", index === best);
    row.style.setProperty("--share", (scores[index] - low) / (high - low) || 0);
    row.querySelector(".value").textContent = scores[index]?.toFixed(2) ?? "";
  });
}

/** Redraw and score at the next frame, however many points arrive before it. */
function update() {
  if (isStale) return;
  isStale = true;
  requestAnimationFrame(() => {
    isStale = false;
    paint(pad.getContext("2d"), strokes, PEN);
    paint(seen, [], 1);
    show(strokes.length ? timed(asDigit(seen, strokes)) : {});
  });
}

function extendStroke(event) {
  if (event.pointerId !== drawingPointer) return;
  const scale = pad.width / pad.clientWidth;
  strokes.at(-1).push({ x: event.offsetX * scale, y: event.offsetY * scale });
  update();
}

pad.addEventListener("pointerdown", (event) => {
  if (event.button !== 0 || drawingPointer !== null) return;
  pad.setPointerCapture((drawingPointer = event.pointerId));
  strokes.push([]);
  extendStroke(event);
});
pad.addEventListener("pointermove", extendStroke);
for (const ending of ["pointerup", "pointercancel"]) {
  pad.addEventListener(ending, (event) => {
    if (event.pointerId === drawingPointer) drawingPointer = null;
  });
}
element("clear").addEventListener("click", () => {
  [strokes, drawingPointer] = [[], null];
  update();
});
