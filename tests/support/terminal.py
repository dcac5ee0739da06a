"""A real terminal for the live view: a shell in a tmux server of its own."""

import shlex
import subprocess
from pathlib import Path

from harness import NMTBPF, environment, wait_for

PROMPT = "READY$"


class Terminal:
    def __init__(self, folder, width=80, height=24):
        self.folder = Path(folder)
        self.log = self.folder / "terminal.log"
        self.socket = self.folder / "tmux"
        shell = ["env", "-u", "NO_COLOR", "-u", "LC_ALL", "-u", "LC_CTYPE", "LANG=C.UTF-8",
                 "TERM=screen-256color", f"PS1={PROMPT} ", "HISTFILE=", "bash", "--norc"]
        self.tmux("-f", "/dev/null", "set", "-g", "status", "off", ";", "new-session", "-d",
                  "-x", width, "-y", height, "-c", self.folder, *shell)
        self.tmux("pipe-pane", f"cat > {shlex.quote(str(self.log))}")
        self.wait_for_prompt()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        subprocess.run(["tmux", "-S", self.socket, "kill-server"], capture_output=True)

    def tmux(self, *args):
        return subprocess.run(["tmux", "-u", "-S", self.socket, *map(str, args)], check=True,
                              capture_output=True, encoding="utf-8", env=environment()).stdout

    def ask(self, variable):
        return self.tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.press("-l", "--", text)

    def mouse(self, button, x, y):
        """As tmux would report it, in the oldest form."""
        for code in [button] + [3] * (button < 3):
            self.press("-H", *(f"{byte:x}" for byte in (27, 91, 77, 32 + code, 33 + x, 33 + y)))

    def click(self, text):
        lines = self.wait_for(text).splitlines()
        y = next(y for y, line in enumerate(lines) if text in line)
        self.mouse(0, lines[y].index(text), y)

    def run(self, line):
        self.type(line)
        self.press("Enter")

    def start(self, *args, env=()):
        """Runs nmtbpf in the foreground."""
        self.run("clear; " + shlex.join(map(str, ["env", *env, NMTBPF, *args])))

    def foreground_pid(self):
        stat = Path(f"/proc/{self.ask('pane_pid')}/stat").read_text()
        return int(stat.rpartition(")")[2].split()[5])

    def wait_until(self, condition, what):
        """Returns the first screen that meets the condition."""
        try:
            return wait_for(lambda: condition(screen := self.screen()) and screen, what, 60)
        except AssertionError as error:
            raise AssertionError(f"{error}; the screen is:\n{self.screen()}") from None

    def wait_for(self, *texts):
        return self.wait_until(lambda screen: all(text in screen for text in texts), texts)

    def wait_for_prompt(self):
        return self.wait_until(lambda screen: screen.rstrip().endswith(PROMPT), "the shell")
