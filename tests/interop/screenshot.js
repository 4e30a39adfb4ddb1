// Saves a picture of a page. Arguments: its URL, and the file.
import { launch } from "./browser.js";

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1400, height: 800 } });
await page.goto(process.argv[2]);
await page.waitForTimeout(8000);
await page.screenshot({ path: process.argv[3] });
await browser.close();
