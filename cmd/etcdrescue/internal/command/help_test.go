package command

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
)

// exampleWord is a quoted or a plain word.
var exampleWord = regexp.MustCompile(`'[^']*'|"[^"]*"|\S+`)

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for name, command := range leafCommands("", testApp().Commands) {
		_, examples, _ := strings.Cut(command.Description, "Examples:\n")
		own := 0
		for line := range strings.Lines(examples) {
			_, call, isOurs := strings.Cut(line, "etcdrescue ")
			if !isOurs {
				continue
			}
			call, _, _ = strings.Cut(call, " | ")
			if _, err := cmdline.Order(testApp(), exampleWord.FindAllString(call, -1)); err != nil {
				t.Errorf("%s: %v", strings.TrimSpace(line), err)
			}
			if strings.HasPrefix(strings.TrimSpace(call)+" ", name+" ") {
				own++
			}
		}
		if own == 0 {
			t.Errorf("the help of %s has no example of it", name)
		}
	}
}

func TestManPageHasEveryCommandFlagAndExample(t *testing.T) {
	var page strings.Builder
	cmdline.WriteManPage(&page, testApp())
	roffEscapes := strings.NewReplacer("-", `\-`)
	for name, command := range leafCommands("", testApp().Commands) {
		_, section, found := strings.Cut(page.String(), ".SS\n"+roffEscapes.Replace("etcdrescue "+name))
		section, _, _ = strings.Cut(section, "\n.S")
		if !found || !strings.Contains(section, ".nf\nExamples:") {
			t.Errorf("%s is missing, or its examples are", name)
		}
		for _, flag := range command.Flags {
			if !strings.Contains(section, ".B\n"+roffEscapes.Replace("--"+flag.Names()[0])) {
				t.Errorf("%s lacks --%s", name, flag.Names()[0])
			}
		}
	}
}

func TestTypesAreCompletedWhereverTheUsageStartsWithOne(t *testing.T) {
	startsWithType := regexp.MustCompile(`^\[?(TARGET|TYPE)`)
	for name, command := range leafCommands("", testApp().Commands) {
		if completes := slices.Contains(firstArguments(name), "pods"); completes != startsWithType.MatchString(command.ArgsUsage) {
			t.Errorf("%s %s completes types: %t", name, command.ArgsUsage, completes)
		}
	}
}
