// Drives export/web in Chromium, and prints the page's state after each action.
// node drive_page.mjs URL CHROMIUM SCREENSHOT
import { chromium } from "playwright-core";

const [url, executablePath, screenshot] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-quic", "--disable-gpu"] });
const page = await browser.newPage({ viewport: { width: 900, height: 760 } });
const report = { errors: [], requests: [], states: [] };
page.on("pageerror", (error) => report.errors.push(error.message));
page.on("request", (request) => report.requests.push(request.url()));

async function recordState(edgeCount) {
  await page.getByText(`${edgeCount} friendships`).waitFor();
  const readNodes = (nodes) => nodes.map((node) => [node.lastChild.textContent, node.firstChild.style.fill]);
  report.states.push(await page.locator(".node").evaluateAll(readNodes));
}
const clickNode = (index) => page.locator(".node").nth(index).click();

try {
  await page.goto(url);
  await recordState(78);
  await page.screenshot({ path: screenshot });
  await clickNode(11);
  await clickNode(33);
  await recordState(79);
  await page.locator("#edge-0-11").dispatchEvent("click");
  await recordState(78);
  await clickNode(11);
  await clickNode(33);
  await recordState(77);
  await page.getByRole("button", { name: "Reset" }).click();
  await recordState(78);
  await page.setViewportSize({ width: 360, height: 740 });
  await page.reload();
  await page.getByText("78 friendships").waitFor();
  const readBoxes = (circles) => circles.map((circle) => circle.getBoundingClientRect().toJSON());
  report.mobileBoxes = await page.locator(".node circle").evaluateAll(readBoxes);
  report.confidence = await page.locator(".confidence").allTextContents();
  await page.screenshot({ path: `mobile-${screenshot}`, fullPage: true });
  console.log(JSON.stringify(report));
} finally {
  await browser.close();
}
