/* The program of docs/guides/perf.md: it keeps a core busy in compiled JavaScript. */
"use strict";

function isPrime(number)
{
    for (let divisor = 2; divisor * divisor <= number; divisor++) {
        if (number % divisor === 0)
            return false;
    }
    return true;
}

function countPrimes(limit)
{
    let count = 0;
    for (let number = 2; number < limit; number++)
        count += isPrime(number);
    return count;
}

setInterval(() => countPrimes(300000), 10);
