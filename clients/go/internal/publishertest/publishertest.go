// Package publishertest runs the real publisher, for tests and benchmarks.
package publishertest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

// The tokens that every publisher is started with.
const (
	ReadToken  = "a-token-for-readers-in-a-test-000"
	WriteToken = "a-token-for-writers-in-a-test-000"
)

// Publisher serves one set, named products, on a free loopback port.
type Publisher struct {
	URL     string
	command *exec.Cmd
	folder  string
}

var setURL = regexp.MustCompile(`http://\S+/sets/products`)

// Start runs the program that the variable FORESTALL names, and waits until it listens.
func Start(ids []string, flags ...string) (_ *Publisher, err error) {
	program := os.Getenv("FORESTALL")
	if program == "" {
		return nil, errors.New("set FORESTALL to the path of the forestall program, or run this through make")
	}
	p := &Publisher{}
	if p.folder, err = os.MkdirTemp("", "forestall-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Stop()
		}
	}()
	source := filepath.Join(p.folder, "ids.txt")
	if err := os.WriteFile(source, []byte(strings.Join(ids, "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}
	p.command = exec.Command(program, append([]string{"ids", "publish", "products", "--source", source,
		"--listen", "127.0.0.1:0", "--state-dir", filepath.Join(p.folder, "state")}, flags...)...)
	p.command.Env = append(os.Environ(), "FORESTALL_TOKEN="+WriteToken, "FORESTALL_READ_TOKEN="+ReadToken)
	log, err := p.command.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	var said []string
	for lines := bufio.NewScanner(log); lines.Scan(); said = append(said, lines.Text()) {
		if p.URL = setURL.FindString(lines.Text()); p.URL != "" {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return p, nil
		}
	}
	return nil, fmt.Errorf("the publisher did not start: %q", said)
}

// Insert adds an id to the source, and announces nothing.
func (p *Publisher) Insert(id string) error {
	source, err := os.OpenFile(filepath.Join(p.folder, "ids.txt"), os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(source, id)
	return errors.Join(err, source.Close())
}

// Stop kills the publisher. It may be repeated.
func (p *Publisher) Stop() {
	if p.command != nil && p.command.Process != nil {
		_ = p.command.Process.Kill()
		_ = p.command.Wait()
	}
	_ = os.RemoveAll(p.folder)
}
