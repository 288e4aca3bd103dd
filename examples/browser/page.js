import { asDigit, paint } from "./digit.js";
import { Pen } from "./pen.js";

const EXPORT = "signbit export pretrained/mnist.safetensors --target wasm --out examples/browser/model";
const PEN_WIDTH = 36;
const TIMED_MILLISECONDS = 4; // browsers' clocks are too coarse to time one inference

const element = (id) => document.getElementById(id);
const pad = element("pad");
const seen = element("seen").getContext("2d", { willReadFrequently: true });

async function loadModel() {
  // A new address each time, since a browser would reuse an earlier export from its cache.
  const net = await import(`./model/net.mjs?${Date.now()}`).catch((error) => {
    throw new Error(`There is no model in examples/browser/model. ${error.message}`);
  });
  const lengths = net.inputShape.filter((length) => length > 1).join();
  if (net.inputType === "float32" || !["28,28", "784"].includes(lengths)) {
    throw new Error(
      `The model takes ${net.inputType} samples of shape (${net.inputShape.join(", ")}), ` +
        "but this page draws uint8 samples of shape (1, 28, 28).",
    );
  }
  return { net, model: await net.load() };
}

const { net, model } = await loadModel().catch((error) => {
  showProblem(error.message, EXPORT);
  throw error;
});
element("status").textContent = "A network of +1 and −1 runs on this page, in WebAssembly.";

const names = Array.from({ length: net.outputSize }, (_, index) => net.classes[index] ?? index);
const rows = names.map((name) => {
  const row = element("score").content.firstElementChild.cloneNode(true);
  row.querySelector(".name").textContent = name;
  return element("scores").appendChild(row);
});

const pen = new Pen(pad, update);
element("clear").addEventListener("click", () => pen.clear());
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
  element("label").classList.toggle("long", element("label").textContent.length > 2);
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
    paint(pad.getContext("2d"), pen.strokes, PEN_WIDTH);
    paint(seen, [], 1);
    show(pen.strokes.length ? timed(asDigit(seen, pen.strokes)) : {});
  });
}
