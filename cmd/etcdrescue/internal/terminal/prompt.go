package terminal

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// Ask reads one line from the terminal. End of input is an empty answer.
func (t *Terminal) Ask(ctx context.Context, question string) (string, error) {
	return t.prompt(ctx, question, func() (string, error) {
		line, err := bufio.NewReader(os.Stdin).ReadString('\n')
		if errors.Is(err, io.EOF) {
			return "", nil
		}
		return strings.TrimSpace(line), err
	})
}

// AskPassword reads a line without showing it. Standard input must be a terminal.
func (t *Terminal) AskPassword(ctx context.Context) (string, error) {
	stdin := int(os.Stdin.Fd())
	state, err := term.GetState(stdin)
	if err != nil {
		return "", err
	}
	// An interrupt would otherwise leave the echo off.
	defer func() { _ = term.Restore(stdin, state) }()
	defer t.Sayf("")
	return t.prompt(ctx, "Password: ", func() (string, error) {
		password, err := term.ReadPassword(stdin)
		return string(password), err
	})
}

// prompt lets an interrupt end a read that cannot itself be cancelled.
func (t *Terminal) prompt(ctx context.Context, question string, read func() (string, error)) (string, error) {
	t.Idle()
	_ = t.out.Flush()
	_, _ = fmt.Fprint(os.Stderr, Escape(question))
	var answer string
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
