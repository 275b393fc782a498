//go:build linux

package sable_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func ExampleRun() {
	spec := sable.Spec{Limits: sable.Limits{Memory: 256 << 20}}
	result, err := sable.Run(context.Background(), native.New(), spec, sable.Code{Source: "print(2 + 2)\n1 / 0"})
	if err != nil {
		log.Fatal(err) // the sandbox failed; a program that fails is a result
	}
	fmt.Print(result.Stdout)
	fmt.Println(result.Status, result.ExitCode, result.Error.Name)
	// Output:
	// 4
	// error 1 ZeroDivisionError
}

func ExampleOpen() {
	ctx := context.Background()
	box, err := sable.Open(ctx, native.New(), sable.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	if err := box.WriteFile(ctx, "names.txt", []byte("b\na\n")); err != nil {
		log.Fatal(err)
	}
	result, err := box.Exec(ctx, sable.Command{Argv: []string{"sort", "-o", "sorted.txt", "names.txt"}})
	if err != nil {
		log.Fatal(err)
	}
	sorted, err := box.ReadFile(ctx, result.Files[0].Path)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s %s: %q\n", result.Files[0].Change, result.Files[0].Path, sorted)
	// Output: created /workspace/sorted.txt: "a\nb\n"
}

func ExampleSandbox_Run() {
	ctx := context.Background()
	box, err := sable.Open(ctx, native.New(), sable.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	if _, err := box.Run(ctx, sable.Code{Source: "x = 21"}); err != nil {
		log.Fatal(err)
	}
	// A context's end interrupts the cell, and the variables stay.
	short, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	_, err = box.Run(short, sable.Code{Source: "while True: pass"})
	fmt.Println(errors.Is(err, context.DeadlineExceeded))

	result, err := box.Run(ctx, sable.Code{Source: "x * 2"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(result.Results[0].Data["text/plain"]))
	// Output:
	// true
	// "42"
}

func ExampleSandbox_Start() {
	ctx := context.Background()
	box, err := sable.Open(ctx, native.New(), sable.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	process, err := box.Start(ctx, sable.Command{Argv: []string{"tr", "a-z", "A-Z"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprintln(process, "hello")
	if err := process.CloseInput(); err != nil {
		log.Fatal(err)
	}
	result, err := process.Wait(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(result.Stdout)
	// Output: HELLO
}
