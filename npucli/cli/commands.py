"""Every command, by purpose: its name, where it is under `npucli.cli`, and its one-line summary.

The summaries are here so that `npu --help` imports no command.
"""

SECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "See": {
        "info": ("see.info:info", "Show the devices, their readings and processes."),
        "nodes": ("see.nodes:nodes", "List, cordon, drain and power the nodes."),
        "fabric": ("see.fabric:fabric", "Show the switches and racks between the nodes."),
        "errors": ("see.errors:errors", "Show, decode and clear hardware events."),
        "health": ("see.health:health", "Give one verdict, with the next step."),
        "log": ("see.log:log", "Show the timeline of commands and events."),
        "top": ("see.top.top:top", "Watch the server on a full screen."),
    },
    "Memory": {
        "alloc": ("memory.alloc:alloc", "Reserve device memory."),
        "free": ("memory.alloc:free", "Release device memory."),
        "mem": ("memory.mem:mem", "List, map, read and write buffers."),
    },
    "Models": {
        "run": ("models.run:run", "Run a model or kernels, with real results."),
        "profile": (
            "models.profiling.profile:profile",
            "Predict each operator's time on the chip.",
        ),
        "llm": ("models.llm.llm:llm", "Size, plan, train and serve a language model."),
        "compile": ("models.compile:compile_", "Compile a model, and explain the passes."),
        "chips": ("models.profiling.chips:chips", "List the chips, with their peaks and memory."),
        "ops": ("models.ops:ops", "List the operators and where each runs."),
        "calibrate": (
            "models.profiling.calibrate:calibrate",
            "Fit a chip's timing to measurements.",
        ),
    },
    "Operate": {
        "job": ("operate.job:job", "Start, watch, kill and restart long-running work."),
        "fw-load": ("operate.firmware:fw_load", "Load firmware onto devices."),
        "fw": ("operate.firmware:fw", "List, inspect, pack and roll back firmware."),
        "rollout": ("operate.rollout:rollout", "Update many nodes, with a canary and batches."),
        "diag": ("operate.diag:diag", "Test devices for faults that raise no event."),
        "isolate": ("operate.maintenance:isolate", "Keep new work off a device, or undo that."),
        "reset": ("operate.maintenance:reset", "Reset devices, with their HCCS group."),
        "reboot": ("operate.maintenance:reboot", "Reboot the simulated server."),
        "repair": ("operate.maintenance:repair", "Mend or replace a part, from a fan to a switch."),
        "ticket": ("operate.ticket:ticket", "Ask for a technician, and see what was found."),
        "set": ("operate.settings:set_", "Set a power cap, core mask, ECC or version."),
        "close": ("operate.maintenance:close", "Free a device and unload its firmware."),
    },
    "Simulate": {
        "init": ("simulate.init:init", "Make a server from a preset or a file."),
        "inject": ("simulate.inject:inject", "Inject a fault."),
        "clock": ("simulate.clock:clock", "Show, advance and set the simulated clock."),
        "snapshot": ("simulate.snapshot:snapshot", "Save and restore the whole server."),
        "check": ("simulate.check:check", "Audit the state file."),
    },
    "Rehearse": {
        "drill": ("rehearse.drill:drill", "Rehearse an incident, or test a runbook."),
        "chaos": ("rehearse.chaos:chaos", "Run days of random faults against a runbook."),
    },
    "Connect": {
        "smi": ("connect.smi:smi", "Be npu-smi: its grammar, text and exit codes."),
        "shell": ("connect.shell:shell", "Log in to a node, in a sandbox with its real tools."),
        "exec": ("connect.environment:exec_", "Run a command that sees this server as real."),
        "env": ("connect.environment:env", "Print the same environment for a shell."),
        "kube": ("connect.kube:kube", "Run a real Kubernetes control plane over the nodes."),
        "serve": ("connect.serve:serve", "Serve RPC routes and Prometheus metrics."),
        "token": ("connect.token:token", "Manage who may use the daemon."),
        "batch": ("connect.batch.batch:batch", "Run commands from stdin in one process."),
        "doctor": ("connect.doctor:doctor", "Check the set-up, and say how to fix it."),
        "completion": ("connect.completion:completion", "Print the shell completion script."),
    },
}

COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
