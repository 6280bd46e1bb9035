/* The one function that Rust's std takes from bcryptprimitives.dll, which Wine 8 lacks. */
#include <windows.h>

/* Known as RtlGenRandom. */
BOOLEAN NTAPI SystemFunction036(PVOID buffer, ULONG length);

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE buffer, SIZE_T length) {
    return SystemFunction036(buffer, (ULONG)length);
}
