// From pen strokes to pixels like MNIST's. Its digits fill a box of 20 pixels, keeping their
// proportions, and have their centre of mass in the middle of 28.

const SIDE = 28;
const BOX = 20;
const PEN = 2.6; // about as thick as MNIST's strokes, however large the drawing was

/** Draw strokes, which are lists of points, in white on black. */
export function paint(context, strokes, pen, place = (point) => point) {
  context.fillStyle = "#000";
  context.fillRect(0, 0, context.canvas.width, context.canvas.height);
  Object.assign(context, { strokeStyle: "#fff", lineWidth: pen, lineCap: "round", lineJoin: "round" });
  for (const stroke of strokes) {
    const points = stroke.map(place);
    context.beginPath();
    context.moveTo(points[0].x - 0.01, points[0].y); // so that a single point shows
    for (const { x, y } of points) context.lineTo(x, y);
    context.stroke();
  }
}

/** Draw strokes on a canvas of 28 by 28, scaled and centred, and return its pixels. */
export function asDigit(context, strokes) {
  const [across, down] = ["x", "y"].map((axis) => extent(strokes.flat().map((point) => point[axis])));
  const scale = (BOX - PEN) / Math.max(across.size, down.size, 1);

  function pixelsAround(centreX, centreY) {
    paint(context, strokes, PEN, ({ x, y }) => ({
      x: (x - across.middle) * scale + centreX,
      y: (y - down.middle) * scale + centreY,
    }));
    const { data } = context.getImageData(0, 0, SIDE, SIDE);
    return Uint8Array.from({ length: SIDE * SIDE }, (_, index) => data[4 * index]);
  }

  const mass = centreOfMass(pixelsAround(SIDE / 2, SIDE / 2));
  return pixelsAround(SIDE - mass.x, SIDE - mass.y);
}

function extent(values) {
  const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  return { size: high - low, middle: (low + high) / 2 };
}

/** In pixel indices, as MNIST counts: its digits balance on the pixel (14, 14). */
function centreOfMass(pixels) {
  let [x, y, total] = [0, 0, 0];
  pixels.forEach((ink, index) => {
    x += ink * (index % SIDE);
    y += ink * Math.floor(index / SIDE);
    total += ink;
  });
  return { x: x / total, y: y / total };
}
