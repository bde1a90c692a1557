package docs_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/etcdrescue/etcdrescue/docs"
)

// A program that embeds the library can show its user the runbook.
func Example() {
	page, err := docs.Pages.ReadFile("runbooks/stuck-pod.md")
	if err != nil {
		log.Fatal(err)
	}
	title, _, _ := strings.Cut(string(page), "\n")
	fmt.Println(title)
	// Output: # A pod stays Terminating
}
