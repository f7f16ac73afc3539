// Drives one page of headless Chromium. Reads a command a line, [name, ...arguments], and answers each
// with {value} or {error}. The arguments of the script are Chromium's path and Playwright's context options.
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const [executablePath, options] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage(JSON.parse(options));
page.setDefaultTimeout(20_000);

const errors = [];
const requests = [];
page.on("pageerror", (error) => errors.push(String(error)));
page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
page.on("dialog", (dialog) => (errors.push(`dialog: ${dialog.message()}`), dialog.dismiss()));
page.on("request", (request) => requests.push(request.url()));

async function wait(expression) {
  // waitForFunction would use eval in the page, which a strict Content-Security-Policy forbids.
  for (const deadline = Date.now() + 20_000; Date.now() < deadline; await page.waitForTimeout(20)) {
    const value = await page.evaluate(expression).catch((error) => {
      if (!/context was destroyed/.test(error.message)) throw error;
    });
    if (value) return value;
  }
  throw new Error(`never true: ${expression}`);
}

const commands = {
  open: async (url) => (await page.goto(url)).status(),
  reload: async () => (await page.reload()).status(),
  evaluate: (expression) => page.evaluate(expression),
  texts: (selector) => page.locator(selector).allTextContents(),
  click: (selector) => page.click(selector),
  type: (selector, text) => page.fill(selector, text),
  press: (selector, key) => page.press(selector, key),
  wait,
  waitFor: async (selector) => void (await page.waitForSelector(selector)),
  screenshot: async (path, fullPage) => void (await page.screenshot({ path, fullPage })),
  colorScheme: (colorScheme) => page.emulateMedia({ colorScheme }),
  resize: (width, height) => page.setViewportSize({ width, height }),
  errors: () => errors,
  requests: () => requests,
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...args] = JSON.parse(line);
  let answer;
  try {
    answer = { value: (await commands[name](...args)) ?? null };
  } catch (thrown) {
    answer = { error: thrown.message };
  }
  process.stdout.write(JSON.stringify(answer) + "\n");
}
await browser.close();
