// Compiles, drops and leaks on command. Each line of input is answered with "done".
// Run with --allow-natives-syntax --expose-gc.
const fs = require('fs');
const vm = require('vm');

const optimise = new Function('f', 'x', `%PrepareFunctionForOptimization(f); f(x); f(x);
                                         %OptimizeFunctionOnNextCall(f); f(x);`);
const prepare = new Function('f', '%PrepareFunctionForOptimization(f)');
const compileBaseline = new Function('f', '%CompileBaseline(f)');
const leaked = [];
let kept = [];
let made = 0;

// Names in every form that V8 has: declared, inferred, missing, and not in Latin-1.
function makeFunction(n)
{
    const forms = [
        `(function plain${n}(x) { return x * ${n} + 1; })`,
        `\r\n\r\n  var holder = {}; holder.inferred${n} = function (x) { return x + ${n}; }`,
        `// \u2028\n[(x) => x - ${n}][0]`,
        `\n(function \u540d\u524d${n}(x) { let y = x; return [ () => y++ ].length + ${n}; })`,
    ];
    return vm.runInThisContext(
        forms[n % forms.length],
        {filename : `made${n}.js`, lineOffset : n % 7, columnOffset : n % 3});
}

function compile(count)
{
    for (let i = 0; i < count; i++) {
        const n = made++;
        const baseline = makeFunction(n), optimised = makeFunction(n + 1e6);
        const pattern =
            new RegExp(`p${n}[a-z]+${n % 50 ? '' : 'long'.repeat(70)}\\d`, n % 2 ? 'i' : '');

        baseline(1);
        compileBaseline(baseline);
        optimise(optimised, 1);
        for (let run = 0; run < 3; run++)
            pattern.test('subject');
        kept.push({baseline, optimised, pattern});
    }
}

function hotLoop(seed)
{
    for (let i = 0; i < 1e6; i++)
        seed = (Math.imul(seed, 1103515245) + (seed >>> 7)) | 0;
    return seed;
}

function leakWhileInterpreted(size)
{
    leaked.push(new ArrayBuffer(size));
}

function leakWhileInlined(size)
{
    leaked.push(new ArrayBuffer(size));
}

function leakWhileCompiled(size)
{
    leakWhileInlined(size);
}

const commands = {
    compile,
    // A real start-up: a parser warms up on node's own sources. Needs --expose-internals.
    parse(files) {
        const acorn = require('internal/deps/acorn/acorn/dist/acorn');
        const sources = Object.entries(process.binding('natives'))
                            .filter(([ name ]) => /^(\w+|internal\/[\w]+)$/.test(name))
                            .filter(([ name ]) => name !== 'config');
        for (const [, source] of sources.slice(0, files))
            acorn.parse(source, {ecmaVersion : 'latest', allowReturnOutsideFunction : true});
    },
    // Leaves holes in the pages of code, which the collector then closes.
    drop(keepEvery) {
        kept = kept.filter((_, i) => i % keepEvery === 0);
    },
    collect(times) {
        for (let i = 0; i < times; i++)
            gc();
    },
    spin(milliseconds) {
        for (let end = Date.now() + milliseconds, seed = 1; Date.now() < end;)
            seed = hotLoop(seed);
    },
    leak(size) {
        leakWhileInterpreted(size);
        prepare(leakWhileInlined);
        optimise(leakWhileCompiled, 100);
        leakWhileCompiled(size);
    },
};

// Reads without the event loop, so that nothing is compiled between commands.
for (const line = Buffer.alloc(100);;) {
    const size = fs.readSync(0, line);
    if (!size)
        break;
    const [command, count] = line.toString('latin1', 0, size).split(' ');
    commands[command](Number(count));
    fs.writeSync(1, 'done\n');
}
