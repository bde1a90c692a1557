package command

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/manual"
)

const treeTop = "../../../../"

var update = flag.Bool("update", false, "rewrite the reference in docs/commands.md")

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestReferenceIsCurrent(t *testing.T) {
	const path, marker = treeTop + "docs/commands.md", "<!-- The rest is made from the commands' own help by `make docs`. -->\n"
	page := readText(t, path)
	var want strings.Builder
	head, _, _ := strings.Cut(page, marker)
	want.WriteString(head + marker)
	cmdline.WriteReference(&want, newApp(&globalOptions{}, "VERSION"))
	if *update {
		if err := os.WriteFile(path, []byte(want.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if page != want.String() {
		t.Fatal("docs/commands.md is out of date: run `make docs`")
	}
}

func manualPages(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		paths, _ := filepath.Glob(treeTop + pattern) // it fails only for a malformed pattern
		if len(paths) == 0 {
			t.Fatalf("there is no %s", pattern)
		}
		for _, path := range paths {
			pages[path] = readText(t, path)
		}
	}
	return pages
}

var (
	codeBlock = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	codeSpan  = regexp.MustCompile("`([^`\n]+)`")
	heading   = regexp.MustCompile(`(?m)^#+ (.*)`)
	link      = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
)

// anchorsOf names a page's headings as GitHub does.
func anchorsOf(page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	for path, page := range manualPages(t) {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); err != nil || (match[2] != "" && !slices.Contains(anchorsOf(readText(t, target)), match[2])) {
				t.Errorf("%s: %s leads nowhere", strings.TrimPrefix(path, treeTop), match[0][1:])
			}
		}
	}
}

// typedCommands are the arguments of each command of this tool that a page tells its reader to type.
func typedCommands(page string) (commands [][]string) {
	var lines []string
	for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
		if block[1] == "sh" || block[1] == "console" {
			lines = append(lines, strings.Split(strings.ReplaceAll(block[2], "\\\n", ""), "\n")...)
		}
	}
	for _, span := range codeSpan.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		lines = append(lines, strings.ReplaceAll(span[1], `\|`, "|"))
	}
	starts := regexp.MustCompile(`(?:^ *|\$ |\$\(|\| |&& |-- |sudo |kubectl |ssh \S+ )etcdrescue ((?:'[^']*'|"[^"]*"|[^|&;>#)'"])+)`)
	for _, line := range lines {
		for _, match := range starts.FindAllStringSubmatch(line, -1) {
			if words, _ := shellquote.Split(match[1]); len(words) > 0 {
				commands = append(commands, words)
			}
		}
	}
	return commands
}

// What they do is tested by the transcripts and, for the runbooks, on real clusters.
func TestEveryCommandInTheManualExistsWithItsFlags(t *testing.T) {
	count := 0
	for path, page := range manualPages(t) {
		for _, words := range typedCommands(page) {
			count++
			ordered, err := cmdline.Order(testApp(), words)
			if isTopic := err == nil && ordered[0] == topicCommandName; isTopic && words[1] != strings.ToUpper(words[1]) && len(pagesOn(words[1])) == 0 {
				t.Errorf("%s: there is no help on %s", strings.TrimPrefix(path, treeTop), words[1])
			} else if err != nil {
				t.Errorf("%s: etcdrescue %s: %v", strings.TrimPrefix(path, treeTop), strings.Join(words, " "), err)
			}
		}
	}
	if count < 200 {
		t.Fatalf("only %d commands were found", count)
	}
}

func TestEveryRunbookIsFollowedOnARealCluster(t *testing.T) {
	var tests strings.Builder
	paths, _ := filepath.Glob(treeTop + "e2e/*_test.go") // it fails only for a malformed pattern
	for _, path := range paths {
		tests.WriteString(readText(t, path))
	}
	for _, page := range manual.Runbooks() {
		if !strings.Contains(tests.String(), `follow("`+page.Name+`"`) {
			t.Errorf("no test in e2e follows %s", page.Name)
		}
	}
}
