package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// ask reads one line from the terminal. End of input is an empty answer.
func (s *session) ask(question string) (string, error) {
	return s.prompt(question, func() (string, error) {
		line, err := bufio.NewReader(os.Stdin).ReadString('\n')
		if errors.Is(err, io.EOF) {
			return "", nil
		}
		return strings.TrimSpace(line), err
	})
}

func (s *session) askPassword(user string) (string, error) {
	stdin := int(os.Stdin.Fd())
	state, err := term.GetState(stdin)
	if err != nil {
		return "", withHint(usagef("user %s needs a password, and there is no terminal to ask on", user), "set ETCDCTL_PASSWORD")
	}
	// An interrupt would otherwise leave the echo off.
	defer func() { _ = term.Restore(stdin, state) }()
	defer s.sayf("")
	return s.prompt("Password: ", func() (string, error) {
		password, err := term.ReadPassword(stdin)
		return string(password), err
	})
}

// prompt lets an interrupt end a read that cannot itself be cancelled.
func (s *session) prompt(question string, read func() (string, error)) (string, error) {
	s.idle()
	_ = s.out.Flush()
	_, _ = fmt.Fprint(os.Stderr, escape(question))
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
	case <-s.ctx.Done():
		return "", s.ctx.Err()
	}
}
