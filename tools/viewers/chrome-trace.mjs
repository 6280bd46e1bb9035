// node chrome-trace.mjs OUT.pftrace : has Chromium trace itself on a small page, in Perfetto's format.
import fs from 'node:fs';
import {start, HERE} from './browser.mjs';
const b = await start(HERE);
try {
  const page = await b.ctx.newPage();
  const session = await b.ctx.newCDPSession(page);
  const traceConfig = {includedCategories: ['toplevel', 'toplevel.flow', 'blink', 'blink.user_timing', 'cc', 'v8', 'loading']};
  await session.send('Tracing.start', {traceConfig, transferMode: 'ReturnAsStream', streamFormat: 'proto'});
  await page.setContent('<h1>trace</h1>');
  await page.evaluate(async () => {
    performance.mark('begin');
    for (let frame = 0; frame < 10; frame++) await new Promise(requestAnimationFrame);
    performance.measure('frames', 'begin');
  });
  const complete = new Promise((done) => session.once('Tracing.tracingComplete', done));
  await session.send('Tracing.end');
  const [{stream}, chunks] = [await complete, []];
  for (let chunk = {}; !chunk.eof; chunks.push(Buffer.from(chunk.data, chunk.base64Encoded ? 'base64' : 'utf8')))
    chunk = await session.send('IO.read', {handle: stream});
  fs.writeFileSync(process.argv[2], Buffer.concat(chunks));
} finally {
  await b.stop();
}
