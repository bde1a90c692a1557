// Package manual prints the pages under docs/ in a terminal, for a node that has the binary and nothing else.
package manual

import (
	"io/fs"
	"path"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/docs"
)

const runbookFolder = "runbooks"

// Page is a runbook, or another page of the manual.
type Page struct {
	// Name is what `help` takes. A page that is no runbook keeps its .md, as a command may have its name.
	Name string
	// file is its path under docs/.
	file, text string
}

func nameOf(file string) string {
	if path.Dir(file) == runbookFolder {
		return strings.TrimSuffix(path.Base(file), ".md")
	}
	return file
}

func read(file string) (Page, bool) {
	text, err := fs.ReadFile(docs.Pages, file)
	return Page{Name: nameOf(file), file: file, text: string(text)}, err == nil
}

// Runbooks lists them by name.
func Runbooks() (pages []Page) {
	files, _ := fs.Glob(docs.Pages, runbookFolder+"/*.md") // it fails only for a malformed pattern
	for _, file := range files {
		page, _ := read(file)
		pages = append(pages, page)
	}
	return pages
}

// Find looks up a page by its name, with or without .md.
func Find(name string) (Page, bool) {
	file := strings.TrimSuffix(name, ".md") + ".md"
	if page, found := read(runbookFolder + "/" + file); found {
		return page, true
	}
	return read(file)
}

// Title is the page's first line.
func (p Page) Title() string {
	line, _, _ := strings.Cut(p.text, "\n")
	return strings.TrimPrefix(line, "# ")
}

func helpCommand(name string) string { return "etcdrescue help " + name }

// PrintChoices lists pages, each with the command that prints it.
func PrintChoices(out *terminal.Terminal, pages []Page) {
	for _, page := range pages {
		out.PrintWrapped("", "", page.Title()+":")
		out.PrintCommand("  ", helpCommand(page.Name))
	}
}
