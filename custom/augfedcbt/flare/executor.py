"""Carries FLARE's tasks to a site."""

from functools import partial
from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from augfedcbt.data.cohort import Cohort
from augfedcbt.errors import InputError
from augfedcbt.federation import audit
from augfedcbt.federation.messages import ERROR, Message, Refusal, Task
from augfedcbt.federation.policy import SITE_FILE, SiteConfig, site_file
from augfedcbt.federation.site import Site
from augfedcbt.flare import wire


class SiteExecutor(Executor):
    """Takes no arguments: data, folders and policy come from the site's `local/`, never the job."""

    def __init__(self) -> None:
        super().__init__()
        self._site: Site | None = None
        self._logged: list[Message] = []

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        self._site = self._site or _configured_site(fl_ctx)
        request = wire.decode(shareable)
        reply = self._site.handle(task_name, request)
        self._logged = audit.describe(reply)
        if ERROR in reply:
            self.log_warning(fl_ctx, f"This site refused '{task_name}': {reply[ERROR]}")
        elif task_name == Task.HALT:
            self.log_warning(fl_ctx, f"The server stopped the run: {request['reason']}")
        return wire.encode(reply, request["settings"]["local_steps"])

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.AFTER_TASK_RESULT_FILTER and self._site:
            sent = wire.decode(fl_ctx.get_prop(FLContextKey.TASK_RESULT))
            if any(entry not in self._logged for entry in audit.describe(sent)):
                task = fl_ctx.get_prop(FLContextKey.TASK_NAME)
                audit.log_sent(self._site.folder, sent, task=task, after_filters=True)
        elif event_type == EventType.AFTER_SEND_TASK_RESULT:
            _wait_for_next_task(fl_ctx)


def _wait_for_next_task(fl_ctx: FLContext) -> None:
    """Asking for a task too early costs half a second in the simulator, so let the server say."""
    while not fl_ctx.get_run_abort_signal().triggered:
        replies = fl_ctx.get_engine().send_aux_request(
            targets=["server"],
            topic=wire.WAKE_TOPIC,
            request=Shareable(),
            timeout=2 * wire.WAKE_SECONDS,
            fl_ctx=fl_ctx,
            optional=True,
        )
        if not any(reply and reply.get(wire.KEEP_WAITING) for reply in (replies or {}).values()):
            return


def _configured_site(fl_ctx: FLContext) -> Site:
    name = fl_ctx.get_identity_name()
    local = Path(fl_ctx.get_engine().get_workspace().get_site_config_dir()).resolve()
    try:
        config = SiteConfig.read(site_file(local, name))
        load = partial(config.load, site=name, local=local)
    except InputError as error:
        config, load = SiteConfig(), partial(_refuse, error)
    return Site(name, load, local / config.runs_dir, config.policy, config.threads)


def _refuse(error: InputError, cohort: str) -> Cohort:
    raise Refusal(f"its local/{SITE_FILE} is not valid. Its own errors.log says why.") from error
