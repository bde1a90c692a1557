package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/shell"
)

// invocation is how to run this tool again on the same live cluster. It repeats the flags
// that the environment will not supply, and never a password.
func (s *session) invocation() string {
	words := []string{"etcdrescue"}
	for _, flag := range s.App.Flags {
		name := flag.Names()[0]
		if !s.onCommandLine(name) || name == "snapshot" || name == "password" {
			continue
		}
		values := []string{s.String(name)}
		if _, repeats := flag.(*cli.StringSliceFlag); repeats {
			values = s.StringSlice(name)
		}
		for _, value := range values {
			if name == "user" {
				value, _, _ = strings.Cut(value, ":")
			}
			words = append(words, "--"+name+"="+value)
		}
	}
	return shell.Join(words...)
}

// onCommandLine reports whether a global flag was typed. IsSet is also true if only its environment variable is set.
func (s *session) onCommandLine(name string) bool {
	given, _ := s.App.Metadata[orderedArgsKey].([]string)
	for _, word := range given {
		if !looksLikeFlag(word) {
			break
		}
		if flag, _, _ := strings.Cut(word, "="); flag == "--"+name {
			return true
		}
	}
	return false
}

// lookInvocation is how to run another look command on the same source.
func (s *session) lookInvocation() string {
	if s.IsSet("snapshot") {
		return s.invocation() + " " + shell.Quote("--snapshot="+s.String("snapshot"))
	}
	return s.invocation()
}
