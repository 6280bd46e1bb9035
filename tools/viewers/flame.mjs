// node flame.mjs FILE.svg [STEP...]
// Opens a flame graph in Chromium and uses it with the mouse and the keyboard. It prints what is on
// screen as a line of JSON, at the start and after each step.
// Steps: click=NAME, reset, search=TEXT, escape, resize=WIDTH, shot=FILE.png
// It fails on a script error, a dialog, a request for another file, or a label wider than its box.
import path from 'node:path';
import {pathToFileURL} from 'node:url';
import {HERE, start} from './browser.mjs';

function onScreen() {
  const shown = [...document.querySelectorAll('.box')].filter(box => getComputedStyle(box).display !== 'none');
  const width = (box, part) => box.querySelector(part).getBoundingClientRect().width;
  const label = box => box.querySelector('text').textContent;
  const recoloured = box => {
    const rect = box.querySelector('rect');
    const bytes = getComputedStyle(rect).fill.match(/\d+/g).map(byte => Number(byte).toString(16).padStart(2, '0'));
    return `#${bytes.join('')}` !== rect.getAttribute('fill');
  };
  const spilling = shown.find(box => width(box, 'text') > width(box, 'rect'));
  if (spilling) throw new Error(`the label ${label(spilling)} is wider than its box`);
  return {
    boxes: shown.map(box => [label(box), Math.round(100 * width(box, 'rect') / width(shown[0], 'rect'))]),
    width: Math.round(width(shown[0], 'rect')),
    highlighted: shown.filter(recoloured).map(label),
    matched: document.getElementById('matched').textContent,
  };
}

const [file, ...steps] = process.argv.slice(2);
const url = pathToFileURL(path.resolve(file)).href;
const browser = await start(HERE);
const problems = [];
try {
  const page = await browser.ctx.newPage();
  page.on('pageerror', error => problems.push(error.message));
  page.on('dialog', dialog => { problems.push('a dialog opened'); dialog.dismiss(); });
  page.on('request', request => request.url() === url || problems.push(`it asked for ${request.url()}`));
  const actions = {
    async click(name) {
      const names = (await page.locator('.box > title').allTextContents()).map(tip => tip.split('\n')[0]);
      if (!names.includes(name)) throw new Error(`no box is named ${name}`);
      await page.locator('.box > rect').nth(names.indexOf(name)).click();
    },
    reset: () => page.locator('#reset').click(),
    escape: () => page.keyboard.press('Escape'),
    async search(text) {
      await page.locator('#search').click({clickCount: 3});
      await page.keyboard.type(text);
    },
    async resize(width) {
      await page.setViewportSize({width: Number(width), height: page.viewportSize().height});
      await page.evaluate(() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done))));
    },
    shot: to => page.screenshot({path: to}),
  };
  await page.goto(url);
  console.log(JSON.stringify(await page.evaluate(onScreen)));
  for (const step of steps) {
    const [action, ...value] = step.split('=');
    await actions[action](value.join('='));
    console.log(JSON.stringify(await page.evaluate(onScreen)));
  }
} finally {
  await browser.stop();
}
if (problems.length) throw new Error(problems.join('\n'));
