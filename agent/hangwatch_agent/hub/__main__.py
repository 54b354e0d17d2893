from hangwatch_agent.hub.cli import main

main()
