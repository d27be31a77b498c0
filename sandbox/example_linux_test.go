package sandbox_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

func Example() {
	ctx := context.Background()
	workspace, err := os.MkdirTemp("", "workspace")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(workspace)

	box, err := sandbox.Start(ctx, policy.ForTools(workspace).WithTimeout(30*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	out, err := box.Command(ctx, "sh", "-c", "echo warm > hand && cat hand").Output()
	fmt.Printf("%q %v\n", out, err)

	refused := box.Command(ctx, "touch", "/usr/hand")
	_, err = refused.CombinedOutput()
	fmt.Println(err)
	for _, denial := range refused.Denials() {
		fmt.Println(denial.Kind, denial.Target)
	}
	// Output:
	// "warm\n" <nil>
	// exit status 1
	// write /usr/hand
}

func ExampleTerminal() {
	ctx := context.Background()
	box, err := sandbox.Start(ctx, policy.ForTools("."))
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	screen := make(chan []byte)
	cmd := box.Command(ctx, "stty", "size")
	cmd.Terminal = &sandbox.Terminal{Rows: 24, Cols: 80, Stdin: true, Stdout: true, Attach: func(master *os.File) {
		go func() {
			defer master.Close()
			shown, _ := io.ReadAll(master) // it ends with an error when the command does
			screen <- shown
		}()
	}}
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%q\n", <-screen)
	// Output: "24 80\r\n"
}
