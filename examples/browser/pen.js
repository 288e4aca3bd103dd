// From a pointer's movements over a canvas to strokes, which are lists of points within it.

/** Collects `strokes`, and calls `onChange` whenever they change. */
export class Pen {
  strokes = [];
  #pointer = null; // the one that draws; other fingers are ignored
  #last = null; // where it was, on the canvas or off it

  constructor(canvas, onChange) {
    Object.assign(this, { canvas, onChange });
    canvas.addEventListener("pointerdown", (event) => this.#press(event));
    canvas.addEventListener("pointermove", (event) => this.#move(event));
    for (const ending of ["pointerup", "pointercancel"]) {
      canvas.addEventListener(ending, (event) => {
        if (event.pointerId === this.#pointer) this.#pointer = null;
      });
    }
    // Otherwise a quick stroke counts as a fling, and the next tap only stops that.
    canvas.addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });
  }

  clear() {
    [this.strokes, this.#pointer] = [[], null];
    this.onChange();
  }

  #press(event) {
    if (event.button !== 0 || this.#pointer !== null) return;
    event.preventDefault(); // or a selection that spans the canvas would be dragged
    this.canvas.setPointerCapture((this.#pointer = event.pointerId));
    this.#last = this.#position(event);
    this.#move(event);
  }

  #move(event) {
    if (event.pointerId !== this.#pointer) return;
    const [from, to] = [this.#last, this.#position(event)];
    this.#last = to;
    const visible = clipped(from, to, this.canvas);
    if (!visible) return;
    const [start, end] = visible;
    if (start !== this.strokes.at(-1)?.at(-1)) this.strokes.push([start]);
    this.strokes.at(-1).push(end);
    this.onChange();
  }

  #position(event) {
    const scale = this.canvas.width / this.canvas.clientWidth;
    return { x: event.offsetX * scale, y: event.offsetY * scale };
  }
}

/** The part of a line that lies on the canvas, or null. An end that lies on it is kept as it is. */
function clipped(from, to, { width, height }) {
  let [enter, leave] = [0, 1]; // as shares of the line
  for (const [axis, size] of [["x", width], ["y", height]]) {
    const change = to[axis] - from[axis];
    if (change === 0) {
      if (from[axis] < 0 || from[axis] > size) return null;
      continue;
    }
    const crossings = [0, size].map((edge) => (edge - from[axis]) / change);
    enter = Math.max(enter, Math.min(...crossings));
    leave = Math.min(leave, Math.max(...crossings));
  }
  if (enter > leave) return null;
  const at = (share) => ({ x: from.x + share * (to.x - from.x), y: from.y + share * (to.y - from.y) });
  return [enter === 0 ? from : at(enter), leave === 1 ? to : at(leave)];
}
