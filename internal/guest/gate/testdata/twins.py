"""Does the same random things in two folders, and fails if they ever answer differently.

usage: twins.py GATED PLAIN SEED STEPS
"""

import errno
import mmap
import os
import random
import stat
import sys

gated, plain, seed, steps = sys.argv[1:]
rng = random.Random(seed)
NAMES = ["a", "b", "c", "d", "e", ".vscode", ".envrc", ".env", "node_modules"]


def tree(root):
    found = {}
    for folder, dirs, files in os.walk(root):
        for name in dirs + files:
            path = os.path.join(folder, name)
            mode = os.lstat(path).st_mode
            content = None
            if stat.S_ISREG(mode):
                with open(path, "rb") as f:
                    content = f.read()
            elif stat.S_ISLNK(mode):
                content = os.readlink(path)
            found[os.path.relpath(path, root)] = (mode, content)
    return found


def write(path, flags, data, offset=0):
    fd = os.open(path, flags | os.O_NOFOLLOW, 0o644)
    try:
        os.pwrite(fd, data, offset)
    finally:
        os.close(fd)


def mapped(path, data):
    with open(path, "r+b") as f, mmap.mmap(f.fileno(), 0) as memory:
        memory[:1] = data[:1]


def use_after(path, remove, data):
    """An open file outlives its name."""
    fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    try:
        remove()
        os.pwrite(fd, data, 2)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        return os.pread(fd, 1 << 16, 0)
    finally:
        os.close(fd)


def operations(one, other, data):
    return {
        "create": lambda: write(one, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, data),
        "create anew": lambda: write(one, os.O_RDWR | os.O_CREAT | os.O_EXCL, data),
        "append": lambda: write(one, os.O_WRONLY | os.O_APPEND, data),
        "overwrite": lambda: write(one, os.O_RDWR, data, 3),
        "truncate": lambda: os.truncate(one, len(data) // 2),
        "map": lambda: mapped(one, data),
        "mkdir": lambda: os.mkdir(one),
        "make folders": lambda: os.makedirs(one),
        "symlink": lambda: os.symlink("nowhere/at/all", one),
        "chmod": lambda: os.chmod(one, 0o700 if len(data) % 2 else 0o755),
        "unlink": lambda: os.unlink(one),
        "rmdir": lambda: os.rmdir(one),
        "rename": lambda: os.rename(one, other),
        "rename too": lambda: os.rename(one, other),
        "unlink while open": lambda: use_after(one, lambda: os.unlink(one), data),
        "rename while open": lambda: use_after(one, lambda: os.rename(one, other), data),
    }


def pick(existing):
    if existing and rng.random() < 0.55:
        return rng.choice(existing)
    folders = [p for p in existing if os.path.isdir(os.path.join(plain, p))]
    return os.path.join(rng.choice([*folders, "", ""]), rng.choice(NAMES))


done = []
for _ in range(int(steps)):
    existing = sorted(tree(plain))
    paths, data = (pick(existing), pick(existing)), rng.randbytes(rng.choice([1, 9, 10, 5000]))
    name = rng.choice(list(operations("", "", data)))
    answers = []
    for root in gated, plain:
        try:
            answers.append(operations(*(os.path.join(root, p) for p in paths), data)[name]())
        except OSError as e:
            answers.append(errno.errorcode[e.errno])
        except ValueError:
            answers.append("empty")
    done.append(f"{name} {paths} {str(answers[1])[:12]}")
    trees = tree(gated), tree(plain)
    differing = [p for p in trees[0] | trees[1] if trees[0].get(p) != trees[1].get(p)]
    if answers[0] != answers[1] or differing:
        verdict = f"the gate said {str(answers[0])[:40]}, and these differ: {differing}"
        sys.exit("\n".join([*done[-25:], verdict]))
