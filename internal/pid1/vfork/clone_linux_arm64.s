#include "go_asm.h"
#include "textflag.h"

#define SYS_exit_group 94
#define SYS_rt_sigaction 134
#define SYS_clone 220

// func clone(flags uintptr, first *step, action *[4]uint64) int
//
// The child borrows the parent's stack, so it keeps all its state in registers.
TEXT ·clone(SB), NOSPLIT|NOFRAME, $0-32
	MOVD flags+0(FP), R0
	MOVD first+8(FP), R9
	MOVD action+16(FP), R10
	MOVD $0, R1
	MOVD $0, R2
	MOVD $0, R3
	MOVD $0, R4
	MOVD $SYS_clone, R8
	SVC
	CBZ R0, child
	MOVD R0, ret+24(FP)
	RET

child:
	MOVD $64, R11
	MOVD R10, R1
	MOVD $8, R3
	MOVD $SYS_rt_sigaction, R8

reset:
	MOVD R11, R0
	SVC
	SUB $1, R11
	CBNZ R11, reset

next:
	CBZ R9, exit
	MOVD (step_args+0)(R9), R0
	MOVD (R0), R0
	MOVD (step_args+8)(R9), R1
	MOVD (R1), R1
	MOVD (step_args+16)(R9), R2
	MOVD (R2), R2
	MOVD (step_args+24)(R9), R3
	MOVD (R3), R3
	MOVD (step_args+32)(R9), R4
	MOVD (R4), R4
	MOVD (step_args+40)(R9), R5
	MOVD (R5), R5
	MOVD step_trap(R9), R8
	SVC
	MOVD R0, step_result(R9)
	MOVD step_next(R9), R9
	CMN $4095, R0
	BCC next

exit:
	MOVD $127, R0
	MOVD $SYS_exit_group, R8
	SVC
	B exit
