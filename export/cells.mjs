// Parsing cells to the inputs of an exported file. It is the port of minigcn/columns/parsing.py,
// and both are tested against tests/cell_cases.json.

import { computeDateFeatures, createDateParser } from "./dates.mjs";

const SPACE = "\\t-\\r\\x1c- \\x85\\xa0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000";
const CJK = "\\u3040-\\u30ff\\u3400-\\u9fff"; // each Chinese or Japanese character is one token
const TOKEN_BREAKS = "\\x00-/:-@\\[-`{-\\xbf\\u1680\\u2000-\\u206f\\u3000-\\u303f";
const TOKEN = new RegExp(`[${CJK}]|[^${TOKEN_BREAKS}${CJK}]+`, "gu");
const SPACES = new RegExp(`[${SPACE}]+`, "u");
const PADDING = new RegExp(`^[${SPACE}]+|(?<![${SPACE}])[${SPACE}]+$`, "gu");
const CURRENCY_CODES =
  "USD|EUR|GBP|CHF|JPY|CNY|RMB|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|KRW|HKD|SGD|" +
  "ZAR|AED|THB|IDR|MYR|VND|TWD|TRY|ILS|SAR|EGP|NGN|KES|PKR|ARS|CLP|RON|UAH|Rs\\.?|Rp|kr\\.?|zł|Kč";
const CURRENCY = `(?:US|CA?|AU?|NZ|HK|SG?|MX|NT|R)?\\$|[£¥\\u20a0-\\u20bf฿円元]|^(?:${CURRENCY_CODES})|(?:${CURRENCY_CODES})$`;
const CURRENCY_OR_GROUPING = new RegExp(`${CURRENCY}|(?<=\\p{Nd})[\\s'’](?=\\p{Nd}{3}(?!\\p{Nd}))`, "gu");
const DURATION = /^(?=.)(?:(-?\d+) days?(?:$|,? \+?))?(?:(?:(\d+):)?(\d+):([0-5]\d(?:\.\d+)?))?$/;
const PLAIN_NUMBER = /^-?\d{1,30}(?:\.\d+)?(?:e-\d{1,2})?$/;
const DIGIT = "\\p{Nd}"; // of any script, like \d in Python
const NUMBER_BY_MARK = { ".": buildNumberPattern(".", ","), ",": buildNumberPattern(",", ".") };
const FLOAT = /^[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|nan)$/i;
const VECTOR_BRACKETS = /^(?:(?:array|tensor)\()?[[({]+(.*?)[\])}]+(?:, (?:dtype|shape)=.*\))?$/s;
const NUMPY_SCALAR = /np\.\w+\((.*?)\)/g; // as NumPy prints a number in a list
const MAX_MAGNITUDE = 1e30;

/** Return `cell` as a text file would hold it. */
export function formatValue(cell) {
  if (cell == null || Number.isNaN(cell)) return "";
  if (Array.isArray(cell)) return `[${cell.flat(Infinity).map((item) => formatValue(item) || "nan").join(", ")}]`;
  return String(cell).replace(PADDING, "");
}

/** Return an id or a category as text. A number must have all the digits that it was written with. */
export function formatId(cell) {
  if (Number.isInteger(cell) && !Number.isSafeInteger(cell)) {
    throw new Error(`the id ${cell} is beyond the precision of a number. Give it as a string or a BigInt`);
  }
  return formatValue(cell);
}

/** Return 3 for the id 3.0, as pandas writes it, or the reverse. */
export const respellId = (id) => id.replace(/^((?:.*[:/])?-?\d{1,15})(\.0+)?$/, (_, integer, fraction) => (fraction ? integer : `${id}.0`));

/** Apply NFKC, and then Unicode's case folding, which JavaScript does not provide. */
function normalizeText(cell) {
  return formatValue(cell)
    .normalize("NFKC")
    .replace(/[^ı]/gu, (letter) => {
      const upper = letter.toLowerCase().toUpperCase();
      return /\p{Script=Cherokee}/u.test(letter) ? upper : [...upper].map((part) => part.toLowerCase()).join("");
    });
}

export function normalizeCategory(cell) {
  if (/^-?\d{1,15}\.0+$/.test(formatValue(cell))) return String(Number(formatValue(cell)));
  return normalizeText(cell).split(SPACES).filter(Boolean).join(" ");
}

/** A number has no spelling, so 2134 finds the category 02134, and 1.5 finds 1.50. */
function createCategoryParser(vocabulary) {
  const toKey = (number) => (Number.isInteger(number) ? number : Math.fround(number));
  let known, categoriesOf;
  return (cell) => {
    const category = normalizeCategory(formatId(cell));
    if (typeof cell !== "number" || (known ??= new Set(vocabulary)).has(category)) return category;
    categoriesOf ??= Map.groupBy(vocabulary.filter((value) => PLAIN_NUMBER.test(value)), (value) => toKey(Number(value)));
    const matches = categoriesOf.get(toKey(cell));
    return matches?.length === 1 ? matches[0] : category;
  };
}

export const tokenizeText = (cell) => normalizeText(cell).match(TOKEN) ?? [];

/**
 * Return a function that parses one cell of `cells`, which are all those of `column`, an entry of
 * the metadata's `columns`. It returns NaN for a missing number, and throws for an invalid cell.
 * `values` is a category's vocabulary, and `rows` are those of the table, as evidence for the decimal mark.
 * A date column also has the keys of its encoder, and `rowTimes`.
 */
export function createParser(cells, column, metadata, rows = []) {
  const { kind, decimal, width, values = [], rowTimes } = column;
  if (kind === "date") {
    const parseDate = createDateParser(cells, column, metadata);
    return (cell, index) => computeDateFeatures(parseDate(cell), rowTimes?.[index] ?? NaN, column);
  }
  if (kind === "category") return createCategoryParser(values);
  if (kind === "text") return (cell) => tokenizeText(cell).join(" ");
  if (kind === "vector" || kind === "matrix") return (cell) => parseVector(cell, width, metadata);

  const words = kind === "boolean" ? metadata.yes_no_words : {};
  function parseWithMark(cell, mark) {
    const text = formatValue(cell);
    const lower = text.toLowerCase();
    if (metadata.blank_words.includes(lower) || /^[+-]nan$/.test(lower)) return NaN;
    return parseNumber(Object.hasOwn(words, lower) ? words[lower] : text, mark);
  }
  /** Return the marks of the cells that are valid with only one of the two. */
  function findMarks(texts) {
    const validMarks = texts.map((cell) => [".", ","].filter((mark) => parseWithMark(cell, mark) !== null));
    return new Set(validMarks.filter((marks) => marks.length === 1).flat());
  }
  function findTableMarks() {
    const head = rows.slice(0, 200);
    const columns = Object.keys(head[0] ?? {}).map((name) => head.map((row) => row[name]).filter((cell) => typeof cell === "string"));
    const isNumber = (cell) => parseWithMark(cell, ".") !== null || parseWithMark(cell, ",") !== null;
    return findMarks(columns.filter((texts) => texts.every(isNumber)).flat());
  }
  // The mark of training applies, unless it is "?", or the column or else its table shows only the other.
  const texts = [...new Set(cells)].filter((cell) => typeof cell === "string" && /[.,]/.test(cell));
  let marks = findMarks(texts);
  if (texts.length && !marks.size) {
    const tableMarks = findTableMarks();
    if (!tableMarks.has(decimal)) marks = tableMarks;
  }
  const isFitted = decimal !== "?" && marks.isSubsetOf(new Set([decimal]));
  const mark = isFitted ? decimal : marks.has(",") ? "," : ".";
  return (cell) => {
    if (typeof cell === "number" || typeof cell === "boolean") return checkMagnitude(Number(cell));
    const duration = kind === "duration" && formatValue(cell).match(DURATION);
    if (duration) {
      const [days, hours, minutes, seconds] = duration.slice(1).map((part) => Number(part ?? 0));
      return ((days * 24 + hours) * 60 + minutes) * 60 + seconds;
    }
    const [value, quoted] = [parseWithMark(cell, mark), `'${formatValue(cell).slice(0, 60)}'`];
    const alternative = isFitted ? null : parseWithMark(cell, mark === "." ? "," : ".");
    if (value === null && alternative !== null) throw new Error(`${quoted} does not use the decimal mark '${mark}'`);
    if (value === null || Math.abs(value) === Infinity) throw new Error(`${quoted} is not a finite number`);
    if (alternative !== null && !Object.is(value, alternative)) {
      throw new Error(`the separator in ${quoted} could be a decimal mark or a thousands separator`);
    }
    return checkMagnitude(value);
  };
}

/** Return the number in `text`, or null if it is not one. */
function parseNumber(text, mark) {
  text = text.replace(CURRENCY_OR_GROUPING, "").trim().replaceAll("−", "-");
  text = text.replace(/^\((.*)\)$/, "-$1"); // accounting notation for a negative number
  const match = text.match(NUMBER_BY_MARK[mark]);
  if (!match) return null;
  const [, sign, integer, fraction = "", exponent = "", percent] = match;
  return Number(toAsciiDigits(`${sign}0${integer.replace(/[.,]/g, "")}.${fraction}${exponent}`)) / (percent ? 100 : 1);
}

function buildNumberPattern(mark, group) {
  const integer = `[1-9]${DIGIT}{0,2}(?:[${group}]${DIGIT}{2,3})*[${group}]${DIGIT}{3}|${DIGIT}*`;
  const suffix = `(?:[${mark}](${DIGIT}*))?([eE][+-]?${DIGIT}+)?\\s*(%?)`;
  return new RegExp(`^([+-]?)\\s*(?=[${mark}]?${DIGIT})(${integer})${suffix}$`, "u");
}

/** Return the `width` numbers of a list, or of text such as `[0.5, -1.2]`, `1;2` or `array([1., 2.])`. */
function parseVector(cell, width, metadata) {
  let items = cell;
  if (cell == null || typeof cell !== "object") {
    if (metadata.blank_words.includes(formatValue(cell).toLowerCase())) return Array(width).fill(NaN);
    const text = formatValue(cell).replace(NUMPY_SCALAR, "$1").replace(/None|null/g, "nan");
    const body = text.match(VECTOR_BRACKETS)?.[1] ?? text;
    const hasDecimalCommas = body.includes(";") && !/,\s/.test(body);
    items = hasDecimalCommas ? body.replaceAll(",", ".").split(";") : body.trim().split(/\s*[,;|]\s*|\s+/);
  }
  // As in Python's float(), an underscore may separate digits.
  const normalizeItem = (item) => toAsciiDigits(item.trim()).replace(/(?<=\d)_(?=\d)/g, "");
  items = Array.from(items, (item) => (typeof item === "string" ? normalizeItem(item) : (item ?? NaN)));
  if (items.length !== width || items.some((item) => typeof item === "string" && !FLOAT.test(item))) {
    throw new Error(`'${formatValue(cell).slice(0, 40)}' is not a list of ${width} numbers`);
  }
  return items.map((item) => checkMagnitude(Number(item)));
}

function checkMagnitude(value) {
  if (Math.abs(value) >= MAX_MAGNITUDE) throw new Error(`this number is too large: the limit is ${MAX_MAGNITUDE}`);
  return value;
}

/** Convert the decimal digits of any script. Unicode encodes them in runs from 0 to 9. */
function toAsciiDigits(text) {
  return text.replace(/[^\P{Nd}0-9]/gu, (digit) => {
    let offset = 0;
    while (/\p{Nd}/u.test(String.fromCodePoint(digit.codePointAt(0) - offset - 1))) offset++;
    return offset % 10;
  });
}
