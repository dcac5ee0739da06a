/* From the uses of NmtCategory in the source of GraalVM 25.0.2, and the same calls in that for
 * JDK 21, which had no NMT yet. */
#include "categories.h"

#include "nmtbpf/model/traits.h"
#include "nmtbpf/runtime/runtime.h"

#define SVM "com.oracle.svm."
#define CORE SVM "core."

/* A name that ends in '*' is a prefix. The first category that fits counts. */
static const struct {
    const char *name;
    const char *const *methods;
} categories[] = {
    {"Unsafe", NAMES("jdk.internal.misc.Unsafe.allocateMemory0",
                     "jdk.internal.misc.Unsafe.reallocateMemory0")},
    {"Threading",
     NAMES(CORE "thread.PlatformThreads.prepareStart", CORE "posix.thread.PosixParker.<init>")},
    /* Not NMT's, which leaves stacks out. musl does not tell the kernel that it maps one. */
    {CATEGORY_THREAD, NAMES(CORE "posix.headers.Pthread.pthread_create*")},
    {"GC", NAMES(CORE "genscavenge.AddressRangeCommittedMemoryProvider.allocNodeOrNull",
                 CORE "genscavenge.compacting.MarkStack.*")},
    {CATEGORY_CODE,
     NAMES(CORE "os.AbstractCommittedMemoryProvider.allocateExecutableMemory",
           CORE "code.CodeInfoEncoder*", CORE "code.DeoptimizationSourcePositionEncoder.*",
           CORE "code.FrameInfoEncoder*", CORE "code.InstalledCodeObserverSupport.*",
           CORE "code.RuntimeCodeCache.*", CORE "code.RuntimeCodeInfoAccess.*",
           CORE "code.RuntimeCodeInfoMemory.*", CORE "heap.ReferenceMapEncoder.*")},
    {CATEGORY_JAVA_HEAP, NAMES(CORE "genscavenge.AddressRangeCommittedMemoryProvider.*",
                               CORE "os.ChunkBasedCommittedMemoryProvider.*",
                               CORE "os.AbstractCommittedMemoryProvider.allocateAlignedChunk",
                               CORE "os.AbstractCommittedMemoryProvider.allocateUnalignedChunk")},
    {CATEGORY_IMAGE_HEAP, NAMES(CORE "posix.linux.LinuxImageHeapProvider.*")},
    {"Compiler", NAMES(SVM "graal.isolated.IsolatedReferenceAdjuster.*",
                       SVM "graal.isolated.IsolatedRuntimeCodeInstaller.*")},
    {"Heap Dump", NAMES(CORE "heap.dump.*")},
    {"Internal", NAMES(CORE "c.function.IsolateSupportImpl.createIsolate",
                       CORE "posix.PosixUtils.getUserNameOrDir")},
    {"Interpreter", NAMES(SVM "interpreter.InterpreterStubSection.*")},
    {"JFR", NAMES(CORE "jfr.*", CORE "sampler.SamplerBufferPool.*")},
    {"JNI", NAMES(CORE "jni.JNIJavaVMList.*")},
    {"JVMTI", NAMES(CORE "jvmti.*")},
    {"jvmstat", NAMES(CORE "jvmstat.*")},
    {"Native Memory Tracking", NAMES(CORE "nmt.*")},
    {"Serviceability", NAMES(CORE "attach.AttachListenerThread.*")},
};

_Static_assert(ARRAY_SIZE(categories) == IMAGE_CATEGORIES, "each has a tag");

const char *const image_wrappers[] = {
    CORE "c.NonmovableArrays.*",
    CORE "c.UnmanagedPrimitiveArrays.*",
    CORE "code.InstantReferenceAdjuster.*",
    CORE "collections.AbstractUninterruptibleHashtable.*",
    CORE "collections.GrowableWordArrayAccess.*",
    CORE "headers.LibC.*",
    CORE "memory.*",
    CORE "os.AbstractCommittedMemoryProvider.allocate",
    CORE "os.BufferedFileOperationSupport.allocate",
    CORE "posix.PosixLibCSupport.*",
    CORE "posix.PosixVirtualMemoryProvider.*",
    CORE "posix.UnmanagedMemorySupportImpl.*",
    CORE "posix.headers.Mman*",
    CORE "posix.headers.PosixLibC.*",
    "org.graalvm.nativeimage.UnmanagedMemory.*",
    NULL,
};

const char *image_category_name(unsigned index)
{
    return categories[index].name;
}

static bool is_among(const char *name, const char *const *patterns)
{
    for (; *patterns; patterns++) {
        size_t length = strcspn(*patterns, "*");

        if (strncmp(name, *patterns, length) == 0 && ((*patterns)[length] || !name[length]))
            return true;
    }
    return false;
}

unsigned image_category_of(const char *class, const char *method)
{
    /* This is asked of every call in the image. */
    if (!starts_with(class, SVM) && !starts_with(class, "org.graalvm.nativeimage.") &&
        !starts_with(class, "jdk.internal.misc."))
        return 0;

    AUTO_FREE char *name = mem_printf("%s.%s", class, method);

    if (is_among(name, image_wrappers))
        return ROW_PASSES_ON;
    for (unsigned i = 0; i < IMAGE_CATEGORIES; i++) {
        if (is_among(name, categories[i].methods))
            return ROW_FIRST_TAG + FIRST_IMAGE_TAG + i;
    }
    return 0;
}
