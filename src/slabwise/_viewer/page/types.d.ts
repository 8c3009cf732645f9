// What the server sends, and what passes between the page's modules. Element i of an axis covers [i, i + 1).

type Pair = [number, number];
type Query = Record<string, string | number | boolean | null | undefined>;
type Slice = import("./slice.js").Slice;

interface Quantity { units: string; names: [number, string][]; unixMs: Pair | null }
interface Level { path: string; shape: number[]; factors: number[] }
interface AxisDetails {
  size: number; label: string; title: string; units: string; unitsKey: string; problem: string;
  coordinates: boolean; time: boolean; files: boolean; compass: string; upward: boolean; wordy: boolean;
}
interface Details {
  path: string; kind: string; attributes: [string, string][]; attributeCount: number; plot?: string | null;
  file?: string | null; link?: string | null;
  axes: AxisDetails[]; dtype: string; drawable: boolean; numeric: boolean; complex: boolean; title: string;
  physical: Quantity; stored: Quantity | null; channels: number | null; spectrum: boolean;
  levels: Level[]; companions: string[]; storage?: { chunks: number[] | null; filters: string[]; layout: string | null };
}
interface Entry { path: string; name?: string; kind: string; shape?: number[] | null; error?: string }
interface Entries { entries: Entry[]; offset: number; total: number; partial?: boolean }
interface Samples { indices: number[]; texts: string[]; values: number[] | null; files: string[] }
/** `mark` changes with the array. If `before` is what `after` was last time, so are the frames before the one that was the newest. */
interface Latest { shape: number[]; axes: number[]; newest: number[]; mark: string; before: string; after: string; isGrowing: boolean }
/** The array that an axis belongs to. */
interface Owner { path: string; details: Details }

/** `index` counts where it is fixed, `start` and `stop` where it is projected, and `from` and `to` are its zoom. */
interface Axis extends AxisDetails {
  number: number; index: number; start: number; stop: number; from: number; to: number; projected: boolean;
}
/** For some axes, an index or a range in place of their own. */
type Parts = Map<Axis, number | Pair>;
/** A line that stays on the plot. In its index, "*" stands for the axis along which it runs. */
interface KeptLine { path: string; index: string; projection: string }

/** Each bin's first index, and the coordinates of its first and last point. Unless it `isPlaced`, indices stand in for those. */
interface LineBins { starts: Float64Array; firsts: Float64Array; lasts: Float64Array; window: Pair; extent: Pair; isPlaced: boolean }
/** One binned plane. A line has four rows: the greatest, the least, the first and the last value of each bin. */
interface Frame {
  values: ArrayLike<number>; flags?: Uint8Array; shape: Pair; bins: Pair; dtype: string;
  least: number | null; greatest: number | null; floor: number | null; leastAt: Pair; line?: LineBins;
}
/** It `isOnAxis` if it has the very axis of the line on show. */
interface Line { frame: Frame; name: string; quantity: Quantity; owner: Owner; axis: Axis; isOnAxis: boolean; query(part: number | Pair): Query }
/** A picture, of one frame or of colour channels, or else lines. A bin starts at `origin` and spans `step` indices. */
interface Pane {
  x: Axis; y?: Axis; xSamples?: Samples; ySamples?: Samples; flipped?: boolean;
  frames: Frame[]; queries: Query[]; origin: Pair; step: Pair; level?: Level; merged?: string[];
  /** Lines were asked for over a `span` of places, and together they have a `reach`. */
  lines?: Line[]; span?: Pair; reach?: Pair; omitted?: string[];
}
interface Look { map: string; log: boolean; logX: boolean; range: Pair; fences?: Pair }
/** `marks` are ranges of indices to outline. Where a pane has only one of their axes, they are lines across it. */
interface Scene { title: string; panes: Pane[]; look: Look; quantity: Quantity; marks: Map<Axis, Pair>; note: string; levels?: string }
interface Box { left: number; top: number; width: number; height: number }
interface Tick { share: number; text: string }
/** Between a place on an axis and its share of the visible length. */
interface Ruler { share(place: number): number; place(share: number): number; ticks(most: number): Tick[] }
interface LineRuler extends Ruler { at(coordinate: number): number; coordinate(share: number): number }
/** What is drawn there is the greatest, or if it `isLeast` the least, of the elements that are `covered`. */
interface Spot {
  pane: Pane; inside: boolean; places: Map<Axis, number>; covered?: Map<Axis, Pair>; isLeast?: boolean;
  /** On a line, whose elements need not be evenly spaced: the places at the ends of a part of the plot around this spot. */
  coordinate?: number; narrowed?(factor: number): Pair;
}

/** The slice on show, and the way to say that it has changed. Changes of one `kind` in a row are one step of Back. */
interface Session { slice?: Slice; changed(kind?: string): Promise<void> }
