// Leaks as many native blocks as each line of input says, and answers with "done".
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

static class Leaky
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void LoseBuffer()
    {
        Marshal.WriteByte(Marshal.AllocHGlobal(54321), 1);
    }

    static void Main()
    {
        for (string line; (line = Console.ReadLine()) != null;) {
            for (int i = int.Parse(line); i > 0; i--) {
                LoseBuffer();
            }
            Console.WriteLine("done");
        }
    }
}
