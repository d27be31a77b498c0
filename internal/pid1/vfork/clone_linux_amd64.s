#include "go_asm.h"
#include "textflag.h"

#define SYS_rt_sigaction 13
#define SYS_clone 56
#define SYS_exit_group 231

// func clone(flags uintptr, first *step, action *[4]uint64) int
//
// The child borrows the parent's stack, so it keeps all its state in registers.
TEXT ·clone(SB), NOSPLIT|NOFRAME, $0-32
	MOVQ flags+0(FP), DI
	MOVQ first+8(FP), BX
	MOVQ action+16(FP), R12
	XORL SI, SI
	XORL DX, DX
	XORL R10, R10
	XORL R8, R8
	MOVL $SYS_clone, AX
	SYSCALL
	TESTQ AX, AX
	JEQ child
	MOVQ AX, ret+24(FP)
	RET

child:
	MOVL $64, DI
	MOVQ R12, SI
	MOVL $8, R10

reset:
	MOVL $SYS_rt_sigaction, AX
	SYSCALL
	DECQ DI
	JNE reset

next:
	TESTQ BX, BX
	JEQ exit
	MOVQ (step_args+0)(BX), DI
	MOVQ (DI), DI
	MOVQ (step_args+8)(BX), SI
	MOVQ (SI), SI
	MOVQ (step_args+16)(BX), DX
	MOVQ (DX), DX
	MOVQ (step_args+24)(BX), R10
	MOVQ (R10), R10
	MOVQ (step_args+32)(BX), R8
	MOVQ (R8), R8
	MOVQ (step_args+40)(BX), R9
	MOVQ (R9), R9
	MOVQ step_trap(BX), AX
	SYSCALL
	MOVQ AX, step_result(BX)
	MOVQ step_next(BX), BX
	CMPQ AX, $-4096
	JLS next

exit:
	MOVL $127, DI
	MOVL $SYS_exit_group, AX
	SYSCALL
	JMP exit
