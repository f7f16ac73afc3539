// Drives the pages of one headless Chromium. Reads a command a line, [page, name, ...arguments], and answers
// each with {value} or {error}. A page opens at its first command. The arguments of the script are Chromium's
// path and Playwright's context options.
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const TIMEOUT = 60_000;
const [executablePath, options] = process.argv.slice(2);
const flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"];
const browser = await chromium.launch({ executablePath, args: flags });

async function newPage(sharedContext) {
  const context = sharedContext ?? (await browser.newContext(JSON.parse(options)));
  const page = await context.newPage();
  page.setDefaultTimeout(TIMEOUT);

  const errors = [];
  const requests = [];
  page.on("pageerror", (error) => errors.push(String(error)));
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("dialog", (dialog) => (errors.push(`dialog: ${dialog.message()}`), dialog.dismiss()));
  page.on("request", (request) => requests.push(request.url()));

  async function wait(expression) {
    // waitForFunction would use eval in the page, which a strict Content-Security-Policy forbids.
    for (const deadline = Date.now() + TIMEOUT; Date.now() < deadline; await page.waitForTimeout(20)) {
      const value = await page.evaluate(expression).catch((error) => {
        if (!/context was destroyed/.test(error.message)) throw error;
      });
      if (value) return value;
    }
    throw new Error(`never true: ${expression}`);
  }

  return {
    open: async (url) => (await page.goto(url)).status(),
    reload: async () => (await page.reload()).status(),
    close: () => (context.pages().length > 1 ? page.close() : context.close()),
    tab: async (id) => void (pages[id] = await newPage(context)),
    keys: async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    },
    choose: async (selector, path) => {
      const [chooser] = await Promise.all([page.waitForEvent("filechooser"), page.click(selector)]);
      await chooser.setFiles(path);
    },
    evaluate: (expression) => page.evaluate(expression),
    texts: (selector) => page.locator(selector).allTextContents(),
    click: (selector, clickCount) => page.click(selector, { clickCount }),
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
}

const pages = {};
for await (const line of createInterface({ input: process.stdin })) {
  const [id, name, ...args] = JSON.parse(line);
  let answer;
  try {
    pages[id] ??= await newPage();
    answer = { value: (await pages[id][name](...args)) ?? null };
  } catch (thrown) {
    answer = { error: thrown.message };
  }
  process.stdout.write(JSON.stringify(answer) + "\n");
}
await browser.close();
