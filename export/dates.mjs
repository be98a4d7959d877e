// Parsing dates, and computing their features. It is the port of minigcn/columns/date_parsing.py and
// date_features.py. A date is a number of microseconds of Unix time, or NaN for a blank.

const DAY = 86_400e6;
const ORDERS = ["dmy", "mdy", "ymd"];
const UNITS_PER_SECOND = { s: 1, ms: 1e3, us: 1e6, ns: 1e9 };
const HOURS_OF_ZONE = { z: 0, utc: 0, gmt: 0, cet: 1, cest: 2, eet: 2, eest: 3, jst: 9, est: -5, edt: -4, mst: -7, mdt: -6, pst: -8, pdt: -7 };
const MONTH_NAMES = [
  "january januar janvier enero gennaio janeiro januari",
  "february februar février febrero febbraio fevereiro februari",
  "march märz mrz mars marzo março maart mrt",
  "april avril abril aprile",
  "may mai mayo maggio maio mei",
  "june juni juin junio giugno junho",
  "july juli juillet julio luglio julho",
  "august août agosto augustus",
  "september septembre septiembre settembre setembro",
  "october oktober octobre octubre ottobre outubro",
  "november novembre noviembre novembro",
  "december dezember décembre diciembre dicembre dezembro",
];
const ZONE = String.raw`\s?(?<zone>${Object.keys(HOURS_OF_ZONE).join("|")})?(?:\s?(?<sign>[+-])(?<zoneHour>\d\d?):?(?<zoneMinute>\d\d)?(?:\s?[(\[].*[)\]])?)?(?![a-z])`;
const CLOCK = new RegExp(
  String.raw`(?<!\d)(?<hour>\d\d?)(?::(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?|(?=\s?[ap]\.?m\b))(?:\s?(?<half>[ap])\.?m\.?)?${ZONE}`,
);
const COMPACT_CLOCK = new RegExp(String.raw`(?<=^\d{8})[t ](?<hour>\d\d)(?<minute>\d\d)(?<second>\d\d)?${ZONE}$`);
const FILLER_WORD = /^(?:st|nd|rd|th|er|of|de|at|t|[年月日년월일]|(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?)$/;
const NUMBER = /^[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?$/;

/**
 * Return a function from one of `cells` to its date. `order` and `unit` are those of training, if any.
 * With `needsOneZoneStyle`, either all times of day have a zone or none has.
 */
export function createDateParser(cells, { order, unit }, metadata, needsOneZoneStyle = false) {
  const toText = (cell) => (cell instanceof Date ? (cell.toJSON() ?? "") : String(cell ?? "")).trim();
  const isBlank = (text) => metadata.blank_words.includes(text.toLowerCase()) || /^(?:nat|(?:0|-1)(?:\.0+)?|0+[-/.]0+[-/.]0+(?: [0:.]+)?)$/i.test(text);
  const texts = [...new Set(cells.map(toText))].filter((text) => !isBlank(text));
  let parseText;
  if (texts.every((text) => NUMBER.test(text.toLowerCase()))) {
    const shownUnit = findUnit(cells.map(toText).filter((text) => !isBlank(text)).map(Number), unit);
    parseText = (text) => {
      if (unit && unit !== shownUnit) throw new Error(`'${text}' has the unit '${shownUnit}', but in training it was '${unit}'`);
      const date = convertNumber(Number(text), shownUnit);
      if (UNITS_PER_SECOND[shownUnit] > 1 && Number(text) > 1e8 && date < 31 * DAY) {
        throw new Error(`'${text}' is not in the unit of the other Unix times, '${shownUnit}'. Use one unit`);
      }
      return date;
    };
  } else {
    const layouts = new Map(texts.map((text) => [text, findLayout(text.toLowerCase())]));
    const [first, ...others] = order ? [order] : findOrders([...layouts.values()]);
    const hasZones = needsOneZoneStyle && layouts.values().some((layout) => layout?.hasZone);
    parseText = (text) => {
      const layout = layouts.get(text);
      const date = computeDate(layout, first);
      const other = others.find((other) => !Object.is(computeDate(layout, other), date));
      if (other) throw new Error(`'${text}' could be in the order ${first} or ${other}. Write it as 2024-03-04`);
      if (hasZones && layout?.hasZone === false) throw new Error(`'${text}' has no time zone, unlike others`);
      return date;
    };
  }
  return (cell) => {
    const text = toText(cell);
    if (isBlank(text)) return NaN;
    const date = parseText(text);
    if (Number.isNaN(date)) throw new Error(`'${text.slice(0, 60)}' is not a date${order ? ` in this column's order, ${order}` : ""}`);
    return date;
  };
}

/** Return a function from a date and one of `cells`, its time of day, to their sum. A blank cell is midnight. */
export function createClockAdder(cells, metadata) {
  const toDateText = (cell) => {
    const text = String(cell ?? "").trim();
    return metadata.blank_words.includes(text.toLowerCase()) ? "1970-01-01" : `1970-01-01 ${text}`;
  };
  const parseClock = createDateParser(cells.map(toDateText), {}, metadata, true);
  return (date, cell) => Math.floor(date / DAY) * DAY + parseClock(toDateText(cell));
}

/** Return the input of a date column for one row, whose own time is `rowTime`. */
export function computeDateFeatures(date, rowTime, { parts, origin = 0, past_only: isPastOnly }) {
  // A date with no hour may stand for a later hour of the day than the row's time.
  const isKnown = parts.includes("hour") ? date <= rowTime : date === rowTime || date + DAY <= rowTime;
  if (isPastOnly && !isKnown && !Number.isNaN(rowTime)) date = NaN;
  const days = date / DAY;
  return parts.flatMap((part) => {
    if (part === "age") return (rowTime - date) / DAY;
    if (part === "days") return days - origin;
    const angle = 2 * Math.PI * (part === "weekday" ? (Math.floor(days) % 7) / 7 : days % 1);
    return [Math.sin(angle), Math.cos(angle)];
  });
}

/** Return the first unit in which the median is from 1900 to 2200, and not close to 1970. */
function findUnit(numbers, preferred) {
  const median = numbers.toSorted((a, b) => a - b)[numbers.length >> 1];
  const isPlausible = (unit) => {
    const year = new Date(convertNumber(median, unit) / 1e3).getUTCFullYear();
    const isNearOrigin = unit === "excel" ? year < 1925 && preferred !== unit : year === 1969 || year === 1970;
    return year >= 1900 && year < 2200 && !isNearOrigin;
  };
  return [preferred, "digits", "excel", ...Object.keys(UNITS_PER_SECOND)].find(isPlausible) ?? preferred;
}

function convertNumber(number, unit) {
  if (unit === "digits") {
    const match = String(number).match(/^(\d{8})(?:((?:[01]\d|2[0-3])[0-5]\d(?:[0-5]\d)?))?$/);
    return match ? computeDate(findLayout(match.slice(1).join(" ").trim())) : NaN;
  }
  const date = unit === "excel" ? Math.round((number - 25_569) * 86_400 * 1e3) * 1e3 : Math.round(number * (1e6 / UNITS_PER_SECOND[unit]));
  return Math.abs(date) < 2.6e17 ? date : NaN;
}

/** Return the orders in which all cells are dates, or else the one in which most are. */
function findOrders(layouts) {
  const dates = Object.fromEntries(ORDERS.map((order) => [order, layouts.map((layout) => computeDate(layout, order))]));
  const countErrors = (order) => dates[order].filter(Number.isNaN).length;
  const valid = ORDERS.filter((order) => !countErrors(order));
  if (!valid.length) return ORDERS.toSorted((a, b) => countErrors(a) - countErrors(b)).slice(0, 1);
  if (valid.length === 1 || valid.at(-1) !== "ymd") return valid;
  // 14/02/20 seldom starts with its year, and days that are read as years span decades.
  const [span, yearFirstSpan] = [valid[0], "ymd"].map((order) => {
    const ambiguous = dates[order].filter((_, i) => dates[valid[0]][i] !== dates.ymd[i]).sort((a, b) => a - b);
    return ambiguous.at(-1) - ambiguous[0];
  });
  return yearFirstSpan < span ? valid : valid.slice(0, -1);
}

/** Return the `fields` year, month and day as text, or in any order if `needsOrder`, and the `clock`. */
function findLayout(text) {
  if (text.length > 100) return null;
  const match = text.match(COMPACT_CLOCK) ?? text.match(CLOCK);
  const layout = { clock: match ? computeClock(match.groups) : 0, hasZone: match && Boolean(match.groups.zone ?? match.groups.sign) };
  if (match) text = `${text.slice(0, match.index)} ${text.slice(match.index + match[0].length)}`;
  if (/[^\p{L}\d\s,./'-]|^[.-]/u.test(text)) return null;
  const words = text.match(/\p{L}+/gu) ?? [];
  const month = words.map(findMonth).findLast(Boolean);
  const hasWeekday = /^\p{L}+\.?,/u.test(text); // in any language
  const unknown = words.slice(Number(hasWeekday)).filter((word) => !findMonth(word) && !FILLER_WORD.test(word)).join(" ");
  const numbers = text.match(/\d+/g) ?? [];
  const widths = numbers.map(({ length }) => (length < 3 ? "n" : length)).join("");
  const [year, other] = widths.startsWith("4") ? numbers : numbers.toReversed();
  const isPair = widths === "4n" || widths === "n4";
  if (unknown && (unknown !== "q" || !isPair)) return null;
  if (month) return isPair || widths === "4" || widths === "nn" ? { ...layout, fields: [year, month, other ?? 1] } : null;
  if (widths === "8") return { ...layout, fields: numbers[0].match(/(....)(..)(..)/).slice(1) };
  if (isPair) return { ...layout, fields: [year, unknown ? 3 * other - 2 : other, 1] };
  return ["4nn", "nn4", "nnn"].includes(widths) ? { ...layout, fields: numbers, needsOrder: widths !== "4nn" } : null;
}

/** Return the month from 1 whose name starts with `word`, or 0. */
function findMonth(word) {
  return word.length < 3 || word === "jui" ? 0 : MONTH_NAMES.findIndex((names) => ` ${names}`.includes(` ${word}`)) + 1;
}

function computeClock({ hour, minute = 0, second = 0, fraction = "", half, zone, sign = "+", zoneHour = 0, zoneMinute = 0 }) {
  if (hour > (half ? 12 : 24) || minute > 59 || second > 60) return NaN;
  const hours = (half ? (hour % 12) + (half === "p" ? 12 : 0) : Number(hour)) - (HOURS_OF_ZONE[zone] ?? 0);
  const minutes = hours * 60 + Number(minute) - Number(`${sign}1`) * (zoneHour * 60 + Number(zoneMinute));
  return (minutes * 60 + Number(second)) * 1e6 + Number(fraction.padEnd(6, "0").slice(0, 6));
}

function computeDate(layout, order) {
  if (!layout) return NaN;
  const fields = layout.needsOrder ? [..."ymd"].map((part) => layout.fields[order.indexOf(part)]) : layout.fields;
  const [year, month, day] = fields.map(Number);
  const date = new Date(0);
  date.setUTCFullYear(year + (fields[0].length > 2 ? 0 : year < 50 ? 2000 : 1900), month - 1, day);
  return date.getUTCMonth() === month - 1 && date.getUTCDate() === day ? date * 1e3 + layout.clock : NaN;
}
