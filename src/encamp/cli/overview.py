"""Every command: where it is, and its line in `encamp --help`. This imports nothing, so that help is instant."""

SECTIONS = {
    "Getting started": {
        "init": ("setup:init", "Write a starter file."),
        "doctor": ("setup:doctor", "Say which providers work here, and how to mend the rest."),
        "schema": ("setup:schema", "Print the file's JSON Schema, for editors."),
        "completion": ("setup:completion", "Print the script for tab completion."),
    },
    "Environments": {
        "check": ("changing:check", "Check the file, against the cloud too."),
        "plan": ("changing:plan", "Show what `up` would change."),
        "up": ("changing:up", "Make the world match the file."),
        "down": ("changing:down", "Remove everything the environment owns."),
        "run": ("changing:run", "Go up, run a command here, and go down whatever happens."),
        "gc": ("changing:gc", "List, or with --yes remove, what has expired or been orphaned."),
    },
    "Changing one": {
        "scale": ("changing:scale", "Resize a group of machines, or a cluster."),
        "extend": ("changing:extend", "Move the end later, by a duration such as 2h."),
        "move": ("changing:move", "Move a scheduled lease to another start."),
        "do": ("changing:do", "Run one of a package's steps, such as Backup."),
    },
    "Testing in one": {
        "configure": ("working:configure", "Run steps now, with Ansible's own output."),
        "sync": ("working:sync", "Mirror your sources on the machines."),
        "stop": ("faults:stop", "Power machines off, all by default."),
        "pause": ("faults:pause", "Freeze machines, all by default."),
        "start": ("faults:start", "Power machines on, and wait for their logins."),
        "reboot": ("faults:reboot", "Reboot machines, and wait for their logins."),
        "partition": ("faults:partition", "Let no packet pass between two sets of machines."),
        "heal": ("faults:heal", "End partitions."),
    },
    "Configuring once": {
        "snapshot": ("saving:snapshot", "Save all machines at one instant, and go back to it."),
        "image": ("saving:image", "List and delete the images that `up` has built."),
        "spares": ("saving:spares", "Show, fill or drain the environments that wait for a job."),
    },
    "Looking": {
        "list": ("reporting:list_", "List your environments, as their clouds have them."),
        "status": ("reporting:status", "Show one environment, as its clouds have it."),
        "events": ("reporting:events", "Show the record of what happened."),
        "logs": ("working:logs", "Print a step's last output, or a machine's console."),
        "collect": ("working:collect", "Copy artifacts, consoles and the steps' output here."),
        "output": ("reporting:output", "Print the inventory, another format, or one output by its KEY."),
    },
    "Machines": {
        "ssh": ("machines:ssh", "Open a shell on a machine, or run one command there."),
        "exec": ("machines:exec_", "Run a command on many machines at once."),
        "cp": ("machines:cp", "Copy files and folders."),
        "password": ("machines:password", "Print a machine's generated password."),
        "sign": ("clusters:sign", "Sign a user's certificate request with a cluster's CA."),
    },
    "Sharing": {
        "share": ("changing:share", "Let a colleague see an environment and log in, or revoke that."),
        "pool": ("pool:pool", "Manage the bookable hosts, and see when they are free."),
        "serve": ("server:serve", "Serve the API and the web page, and keep time for everybody."),
        "token": ("server:token", "Make, list and revoke a server's access tokens."),
        "audit": ("server:audit", "Show who did what on a server."),
        "worker": ("scale_out:worker", "Do the work of servers that run with --temporal."),
        "copy-state": ("scale_out:copy_state", "Move this machine's SQLite state into PostgreSQL."),
        "rotate-key": ("scale_out:rotate_key", "Encrypt a server's state with a new key."),
    },
    "Coming from elsewhere": {
        "mrack": ("mrack:mrack", "Run mrack's commands on mrack's own files."),
    },
}

_HEAD = """\
Usage: encamp [OPTIONS] COMMAND [ARGS]...

  The machines you declare, for as long as you booked them, with nothing left
  behind. Start with `encamp init`, then `encamp up`.

Options:
  --version   Show the version and exit.
  -h, --help  Show this message and exit. Each command takes it too."""


def help_text() -> str:
    lines = [_HEAD]
    for title, commands in SECTIONS.items():
        lines += ["", f"{title}:", *(f"  {name:10}  {summary}" for name, (_, summary) in commands.items())]
    return "\n".join(lines)
