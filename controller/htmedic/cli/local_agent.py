"""The agent that `htmedic up` runs beside its controller."""

from htmedic_agent.agent import Agent
from htmedic_agent.config import AgentConfig


def local_agent(_connection: object, config: AgentConfig) -> None:
    Agent(config).run()
