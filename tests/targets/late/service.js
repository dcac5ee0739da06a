// Holds objects, large arrays and buffers. Answers each line with its value as an expression.
'use strict';
const v8 = require('v8');
const zlib = require('zlib');
const kept = [];

function warmUp()
{
    for (let n = 0; n < 300000; n++)
        kept.push({id : n, name : `user ${n}`, tags : [ n, n + 1 ]});
    for (let n = 0; n < 200; n++)
        kept.push(zlib.deflateSync(JSON.stringify(kept.slice(n * 500, n * 500 + 500))));
    kept.push(new Array(2000000).fill(0.5), Buffer.alloc(8 << 20, 1));
    return 0;
}

// What V8 says it has committed, apart from code.
function heapBytes()
{
    return v8.getHeapSpaceStatistics()
        .filter(space => !space.space_name.includes('code'))
        .reduce((sum, space) => sum + space.space_size, 0);
}

require('readline')
    .createInterface({input : process.stdin})
    .on('line', line => console.log(String(eval(line))));
console.log('0');
